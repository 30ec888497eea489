// An agent on the Vercel AI SDK, for the shared scenarios. tests/interop/agents/harness.py has the
// protocol.
//
//   node agent.js stream|generate

import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { createInterface } from "node:readline";
import {
  generateText,
  type ModelMessage,
  stepCountIs,
  streamText,
  type ToolCallPart,
  tool,
} from "ai";
import { type Client, createClient } from "toolkernel";
import { type KernelToolProgress, withKernel } from "toolkernel/ai";
import { z } from "zod";
import { fromLastPrompt, scriptedModel } from "./model.js";

interface Run {
  id: number;
  op: "run" | "abort";
  target: string;
  session: string;
  store: string;
  calls?: [string, object][];
  rounds?: number;
  answer?: boolean;
  edit?: object;
  cut?: boolean;
  trim?: boolean;
  approver?: string;
  secrets?: Record<string, string>;
}

const shout = tool({
  inputSchema: z.object({ text: z.string() }),
  execute: ({ text }) => text.toUpperCase(),
});

function write(id: number, line: object) {
  console.log(JSON.stringify({ id, ...line }));
}

function approvalIdsIn(messages: ModelMessage[]): string[] {
  const lastReply = messages.map(({ role }) => role).lastIndexOf("assistant");
  return messages
    .slice(lastReply)
    .flatMap(({ content }) =>
      typeof content === "string"
        ? []
        : content.flatMap((part) => (part.type === "tool-approval-request" ? part.approvalId : [])),
    );
}

function historyOf(run: Run): ModelMessage[] {
  const stored = existsSync(run.store) ? JSON.parse(readFileSync(run.store, "utf8")) : [];
  const messages: ModelMessage[] = run.trim ? fromLastPrompt(stored) : stored;
  if (run.calls) messages.push({ role: "user", content: JSON.stringify(run.calls) });
  if (run.edit) {
    const { content } = messages[messages.map(({ role }) => role).lastIndexOf("assistant")];
    (content[0] as ToolCallPart).input = run.edit;
  }
  if (run.answer !== undefined) {
    const answer = { type: "tool-approval-response", approved: run.answer } as const;
    const content = approvalIdsIn(messages).map((approvalId) => ({ ...answer, approvalId }));
    messages.push({ role: "tool", content });
  }
  return messages;
}

async function runAgent(run: Run, abortSignal: AbortSignal, kernel: Client, approver?: Client) {
  const save = (messages: ModelMessage[]) => writeFileSync(run.store, JSON.stringify(messages));
  const agent = await withKernel(kernel, {
    model: scriptedModel(run.rounds, () => write(run.id, { item: { asked: true } }), run.cut),
    tools: { shout },
    messages: historyOf(run),
    sessionId: run.session,
    secrets: run.secrets,
    save,
    approver,
  });
  const options = { ...agent, abortSignal, stopWhen: stepCountIs(5) };
  const result = process.argv[2] === "stream" ? streamText(options) : await generateText(options);
  for await (const part of "fullStream" in result ? result.fullStream : []) {
    if (part.type === "error") throw part.error;
    if (part.type === "tool-result" && part.preliminary) {
      const { progress } = part.output as Partial<KernelToolProgress>;
      if (progress) write(run.id, { item: { progress: progress.message } });
    }
  }
  abortSignal.throwIfAborted();
  // SDK 7 has the messages of all steps in a field of their own.
  const all = result as { responseMessages?: ModelMessage[] | PromiseLike<ModelMessage[]> };
  const added = (await all.responseMessages) ?? (await result.response).messages;
  const history = [...agent.messages, ...added];
  save(history);
  const text = await result.text;
  return text ? { saw: JSON.parse(text) } : { paused: approvalIdsIn(history).length };
}

async function answer(run: Run, signal: AbortSignal) {
  const kernel = createClient({ target: run.target, token: "agent" });
  const approver = run.approver ? createClient({ target: run.target, token: run.approver }) : null;
  try {
    write(run.id, { value: await runAgent(run, signal, kernel, approver ?? undefined) });
  } catch (error) {
    write(run.id, { error: { kind: signal.aborted ? "aborted" : "other", message: `${error}` } });
  }
}

let latest = new AbortController();
for await (const line of createInterface({ input: process.stdin })) {
  const [run]: [Run] = JSON.parse(line);
  if (run.op === "abort") latest.abort();
  else {
    latest = new AbortController();
    void answer(run, latest.signal);
  }
}

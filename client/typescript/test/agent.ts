// An agent on the Vercel AI SDK, for the shared scenarios. tests/interop/agents/harness.py has the
// protocol.
//
//   node agent.js stream|generate

import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { createInterface } from "node:readline";
import {
  generateText,
  type ModelMessage,
  simulateStreamingMiddleware,
  stepCountIs,
  streamText,
  tool,
  wrapLanguageModel,
} from "ai";
import { MockLanguageModelV3 } from "ai/test";
import { type Client, createClient } from "toolkernel";
import { type KernelToolProgress, withKernel } from "toolkernel/ai";
import { z } from "zod";

interface Run {
  id: number;
  op: "run" | "abort";
  target: string;
  session: string;
  store: string;
  calls?: [string, object][];
  rounds?: number;
  answer?: boolean;
  trim?: boolean;
  approver?: string;
  secrets?: Record<string, string>;
}

type Generate = MockLanguageModelV3["doGenerate"];
type Prompt = Parameters<Generate>[0]["prompt"];

const shout = tool({
  inputSchema: z.object({ text: z.string() }),
  execute: ({ text }) => text.toUpperCase(),
});

function write(id: number, line: object) {
  console.log(JSON.stringify({ id, ...line }));
}

function fromLastPrompt<Message extends { role: string }>(messages: Message[]): Message[] {
  return messages.slice(messages.map(({ role }) => role).lastIndexOf("user"));
}

function seenIn(prompt: Prompt) {
  const parts = prompt.flatMap((message) => (message.role === "tool" ? message.content : []));
  return parts.flatMap((part) => {
    if (part.type !== "tool-result") return [];
    const { toolCallId: id, output } = part;
    if (output.type !== "content") {
      return { id, text: "value" in output ? output.value : output.type, images: [] };
    }
    const [text] = output.value.flatMap((each) => ("text" in each ? each.text : []));
    const images = output.value.flatMap((each) => ("mediaType" in each ? [each.mediaType] : []));
    return { id, text, images };
  });
}

function scriptedModel(run: Run) {
  const doGenerate: Generate = async ({ prompt }) => {
    const [asked, ...rest] = fromLastPrompt(prompt);
    const saw = seenIn(rest);
    const usage = {
      inputTokens: { total: 1, noCache: 1, cacheRead: 0, cacheWrite: 0 },
      outputTokens: { total: 1, text: 1, reasoning: 0 },
    };
    const common = { usage, warnings: [], finishReason: { unified: "stop", raw: "" } as const };
    const calls: [string, object][] = JSON.parse((asked.content[0] as { text: string }).text);
    if (saw.length >= calls.length * (run.rounds ?? 1)) {
      return { ...common, content: [{ type: "text", text: JSON.stringify(saw) }] };
    }
    write(run.id, { item: { asked: true } });
    const content = calls.map(([toolName, input], n) => ({
      type: "tool-call" as const,
      toolCallId: `call_${n}`,
      toolName,
      input: JSON.stringify(input),
    }));
    return { ...common, content };
  };
  const model = new MockLanguageModelV3({ doGenerate });
  return wrapLanguageModel({ model, middleware: simulateStreamingMiddleware() });
}

function approvalIdsIn(messages: ModelMessage[]): string[] {
  const lastReply = messages.map(({ role }) => role).lastIndexOf("assistant");
  return messages.slice(lastReply).flatMap(({ content }) =>
    typeof content === "string"
      ? []
      : content.flatMap((part) => (part.type === "tool-approval-request" ? part.approvalId : [])),
  );
}

function historyOf(run: Run): ModelMessage[] {
  const stored = existsSync(run.store) ? JSON.parse(readFileSync(run.store, "utf8")) : [];
  const messages: ModelMessage[] = run.trim ? fromLastPrompt(stored) : stored;
  if (run.calls) messages.push({ role: "user", content: JSON.stringify(run.calls) });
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
    model: scriptedModel(run),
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

// This keeps the SDK's warnings, such as for a model of an older specification, out of stdout.
globalThis.AI_SDK_LOG_WARNINGS = false;
let latest = new AbortController();
for await (const line of createInterface({ input: process.stdin })) {
  const run: Run = JSON.parse(line);
  if (run.op === "abort") latest.abort();
  else {
    latest = new AbortController();
    void answer(run, latest.signal);
  }
}

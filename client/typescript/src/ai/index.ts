// The adapter for the Vercel AI SDK. It is the only part of the package that imports `ai`.

import { dynamicTool, jsonSchema, type LanguageModel, type ModelMessage, type ToolSet } from "ai";
import type { Client } from "../client.js";
import type { ToolSpec } from "../gen/toolkernel/v1/call_pb.js";
import type { ExecuteOptions } from "../types.js";
import { KernelCalls } from "./calls.js";
import { partsOf } from "./history.js";
import { RecordingModel } from "./model.js";
import { type KernelToolOutput, toModelOutput } from "./outputs.js";
import { reconcile } from "./reconcile.js";
import { savedReply } from "./replies.js";

export type { KernelToolOutput, KernelToolProgress } from "./outputs.js";

export interface KernelOptions<Tools extends ToolSet>
  extends Pick<ExecuteOptions, "context" | "secrets" | "timeoutMs" | "retry"> {
  model: LanguageModel;
  /** The agent's local tools. */
  tools?: Tools;
  /** The history so far. If `save` wrote it last, the run goes on from the reply at its end. */
  messages: ModelMessage[];
  /** The conversation's id. */
  sessionId: string;
  /**
   * It stores the history, which ends with a reply whose tools have yet to run, or with answers to
   * approvals. No call is sent to the kernel until it has finished.
   */
  save: (messages: ModelMessage[]) => unknown;
  /** A client with the role `approve`, which passes the SDK's approvals and denials to the kernel. */
  approver?: Client;
}

/** Spread this into `generateText` or `streamText`. It serves one run. */
export interface KernelRun<Tools extends ToolSet> {
  model: Exclude<LanguageModel, string>;
  tools: Tools & Record<string, ReturnType<typeof dynamicTool>>;
  /** The history to start from. What the run adds goes after these. */
  messages: ModelMessage[];
}

/** Gives one run of an agent the kernel's tools, beside its own. */
export async function withKernel<Tools extends ToolSet = Record<never, never>>(
  kernel: Client,
  options: KernelOptions<Tools>,
): Promise<KernelRun<Tools>> {
  const { model, tools, messages, sessionId, save, approver } = options;
  if (!sessionId) throw new TypeError("withKernel needs sessionId, the id of the conversation");
  if (typeof save !== "function") {
    throw new TypeError("withKernel needs save, a function that stores the history");
  }
  const [specs, { roles }] = await Promise.all([
    kernel.listTools({ portableSchemas: true }),
    kernel.getCaller(),
  ]);
  const clash = specs.find(({ alias }) => Object.hasOwn(tools ?? {}, alias));
  if (clash) throw new TypeError(`both the agent and the kernel have a tool "${clash.alias}"`);

  if (partsOf(messages.slice(-1), "tool-approval-response").length > 0) await save(messages);

  const reply = savedReply(messages.at(-1));
  const recorder = new RecordingModel(model, save, reply);
  const { context, secrets, timeoutMs, retry } = options;
  const terms = { context, secrets, timeoutMs, retry };
  const canWatch = roles.includes("watch");
  const calls = new KernelCalls(kernel, recorder, { sessionId, approver, terms, canWatch });
  const remote = Object.fromEntries(specs.map((spec) => [spec.alias, kernelTool(spec, calls)]));
  return {
    model: recorder.model,
    tools: { ...(tools as Tools), ...remote },
    messages: reply
      ? messages.slice(0, -1)
      : await reconcile(calls, messages, (name) => Object.hasOwn(remote, name)),
  };
}

function kernelTool(spec: ToolSpec, calls: KernelCalls) {
  const toolName = spec.alias;
  return dynamicTool({
    description: spec.description,
    // The schema has no validator here, because the kernel validates and repairs each input.
    inputSchema: jsonSchema(JSON.parse(spec.inputSchemaJson)),
    needsApproval: (input, { toolCallId, messages }) =>
      calls.needsApproval({ toolName, toolCallId, input, messages }),
    execute: (input, { toolCallId, messages, abortSignal }) =>
      calls.execute({ toolName, toolCallId, input, messages }, abortSignal),
    toModelOutput: ({ output }) =>
      toModelOutput(output as KernelToolOutput, calls.recorder.model.specificationVersion),
  });
}

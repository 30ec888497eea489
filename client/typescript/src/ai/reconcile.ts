// Brings the kernel and the end of a history into agreement, before the model reads that end.
//
// The SDK settles two things without asking a tool. It answers a denied call itself, which would
// leave the kernel's call open to approval. And it stores whatever a tool throws as the call's
// result, which would tell the model that a call failed when only its answer was lost.

import type { ModelMessage, ToolContent } from "ai";
import { RefusedError } from "../errors.js";
import { Decision } from "../gen/toolkernel/v1/call_pb.js";
import type { CallKey } from "../types.js";
import { decideIfOpen, type KernelCalls } from "./calls.js";
import { findApproval, type PartOf, partsOf } from "./history.js";
import { toModelOutput } from "./outputs.js";
import { isStamped } from "./stamps.js";

type ModelOutput = PartOf<"tool-result">["output"];

/** Returns the history, with the kernel's result wherever the SDK's would mislead the model. */
export async function reconcile(
  calls: KernelCalls,
  messages: ModelMessage[],
  isKernelTool: (name: string) => boolean,
): Promise<ModelMessage[]> {
  const start = messages.findLastIndex(({ role }) => role === "assistant");
  if (start < 0) return messages;
  let end = messages.slice(start);
  for (const part of partsOf(end, "tool-call")) {
    if (!isKernelTool(part.toolName) || !isStamped(part.toolCallId)) continue;
    const output = await trueOutput(calls, part, end);
    if (output) end = withResult(end, part, output);
  }
  return [...messages.slice(0, start), ...end];
}

async function trueOutput(
  calls: KernelCalls,
  part: PartOf<"tool-call">,
  messages: ModelMessage[],
): Promise<ModelOutput | undefined> {
  const { kernel, recorder, settings } = calls;
  const call = calls.callOf({ ...part, messages });
  const approval = findApproval(messages, part.toolCallId);
  const stored = partsOf(messages, "tool-result").find((r) => r.toolCallId === part.toolCallId);
  const isDenied = approval?.approved === false;
  if (!isDenied && stored?.output.type !== "error-text") return undefined;

  if (isDenied) await withdraw(calls, call, approval.reason);
  const recorded = await findRecorded(calls, call);
  // A call that the kernel does not have, or that nobody approved, has done nothing.
  if (!recorded || (isDenied && recorded.approval?.decision !== Decision.APPROVE)) return undefined;
  const resume = async () => {
    if (approval?.approved && settings.approver) {
      await kernel.submit(call, { ...settings.terms, until: "record" }); // It checks the input.
      await decideIfOpen(settings.approver.approve(call, { reason: approval.reason }));
    }
    return await kernel.execute(call, settings.terms);
  };
  const output = await calls.outputOf(call, resume());
  return toModelOutput(output, recorder.model.specificationVersion);
}

/** Without an approver the call is cancelled, which takes no right to decide. */
async function withdraw(calls: KernelCalls, key: CallKey, reason: string | undefined) {
  const { approver } = calls.settings;
  if (approver && (await decideIfOpen(approver.deny(key, { reason })))) return;
  await calls.kernel.cancel(key, { reason: reason || "the call was denied" });
}

async function findRecorded({ kernel }: KernelCalls, key: CallKey) {
  try {
    return (await kernel.getCall(key)).call;
  } catch (error) {
    if (error instanceof RefusedError && error.code === "NOT_FOUND") return undefined;
    throw error;
  }
}

/** The result goes beside the call's approval, where the SDK looks for it, or replaces the old one. */
function withResult(
  messages: ModelMessage[],
  { toolCallId, toolName }: PartOf<"tool-call">,
  output: ModelOutput,
): ModelMessage[] {
  const result = { type: "tool-result", toolCallId, toolName, output } as const;
  const approval = findApproval(messages, toolCallId);
  return messages.map((message) => {
    if (message.role !== "tool") return message;
    const content = message.content.flatMap((part): ToolContent => {
      if (part === approval) return [part, result];
      if (part.type !== "tool-result" || part.toolCallId !== toolCallId) return [part];
      return approval ? [] : [{ ...part, output }];
    });
    return { ...message, content };
  });
}

// Makes each tool call's id unique, so that it can be the call's key.
//
// Providers reuse ids such as `call_0`, and the SDK stores nothing that identifies a model's message.
// A tool call's id is the one thing that every way of storing and trimming a history keeps, and the
// SDK gives it to the tool. So the id gets a random suffix as it leaves the model, and loses it again
// in every prompt, where the provider expects its own.

import { randomHex } from "../ids.js";
import type { CallKey } from "../types.js";
import type { Prompt } from "./sdk.js";

const STAMP = /_tk[0-9a-f]{24}$/;
const MAX_ID_BYTES = 256;

export function stamp(id: string): string {
  return `${id}_tk${randomHex(12)}`;
}

export function isStamped(id: string): boolean {
  return STAMP.test(id);
}

export function keyOf(toolCallId: string, sessionId: string): CallKey {
  const suffix = STAMP.exec(toolCallId)?.[0];
  if (!suffix) {
    throw new TypeError(
      `the tool call "${toolCallId}" has no key, because it did not come from the model that ` +
        "withKernel returned; use that model with these tools",
    );
  }
  const fits = new TextEncoder().encode(toolCallId).length <= MAX_ID_BYTES;
  return { id: fits ? toolCallId : suffix, sessionId };
}

export function withoutStamps(prompt: Prompt): Prompt {
  return prompt.map((message) => {
    if (message.role !== "assistant" && message.role !== "tool") return message;
    const content = message.content.map((part) =>
      "toolCallId" in part ? { ...part, toolCallId: part.toolCallId.replace(STAMP, "") } : part,
    );
    return { ...message, content } as typeof message;
  });
}

// A model's reply in its three forms: whole, streamed, and as the message that the application saves.

import { base64Encode } from "@bufbuild/protobuf/wire";
import type { AssistantContent, ModelMessage } from "ai";
import { mayHoldLongNumber } from "../json.js";
import type { Content, Generated, ModelToolCall, StreamPart } from "./sdk.js";
import { stamp } from "./stamps.js";

type Finish = Generated["finishReason"];
type Prose = Extract<Content, { type: "text" | "reasoning" }>;

// These parts are the same in a stream and in a whole reply.
const WHOLE_PARTS = ["tool-result", "tool-approval-request", "file", "reasoning-file", "custom"];

/** The SDK's JSON.parse rounds a long number, so the model's own text is stored with the call. */
export function stampCall(call: ModelToolCall, toolCallId = stamp(call.toolCallId)): ModelToolCall {
  if (call.providerExecuted) return call;
  if (!mayHoldLongNumber(call.input)) return { ...call, toolCallId };
  const providerMetadata = { ...call.providerMetadata, toolkernel: { input: call.input } };
  return { ...call, toolCallId, providerMetadata };
}

/**
 * Stamps a stream's tool calls, and gives `onReply` the whole reply. From the first tool call on,
 * parts are held until the reply is whole, because it must be saved before any of its calls is sent.
 */
export function stampStream(
  onReply: (content: Content[], finish: Finish | undefined) => void,
): TransformStream<StreamPart, StreamPart> {
  const content: Content[] = [];
  const prose = new Map<string, Prose>();
  const stamped = new Map<string, string>();
  const held: StreamPart[] = [];
  let finish: Finish | undefined;

  function take(part: StreamPart): StreamPart {
    switch (part.type) {
      case "tool-input-start":
      case "tool-input-delta":
      case "tool-input-end":
        if (part.type === "tool-input-start" && !part.providerExecuted) {
          stamped.set(part.id, stamp(part.id));
        }
        return { ...part, id: stamped.get(part.id) ?? part.id };
      case "tool-call": {
        const call = stampCall(part, stamped.get(part.toolCallId));
        stamped.delete(part.toolCallId);
        content.push(call);
        return call;
      }
      case "text-start":
      case "text-delta":
      case "text-end":
      case "reasoning-start":
      case "reasoning-delta":
      case "reasoning-end": {
        const type = part.type.startsWith("text") ? "text" : "reasoning";
        let whole: Prose | undefined = prose.get(type + part.id);
        if (!whole || part.type.endsWith("start")) {
          whole = { type, text: "" } as Prose;
          prose.set(type + part.id, whole);
          content.push(whole);
        }
        whole.text += "delta" in part ? part.delta : "";
        whole.providerMetadata = part.providerMetadata ?? whole.providerMetadata;
        return part;
      }
      case "finish":
        finish = part.finishReason;
        return part;
      default:
        if (WHOLE_PARTS.includes(part.type)) content.push(part as Content);
        return part;
    }
  }

  return new TransformStream({
    transform(original, controller) {
      const part = take(original);
      const isOurs = part.type === "tool-call" && !part.providerExecuted;
      if (isOurs || held.length > 0) held.push(part);
      else controller.enqueue(part);
    },
    flush(controller) {
      onReply(content, finish);
      for (const part of held) controller.enqueue(part);
    },
  });
}

/** Returns a saved reply as if the model had just given it, at no cost. */
export function asGenerated(content: Content[]): Generated {
  return {
    content,
    finishReason: { unified: "tool-calls", raw: undefined },
    usage: {
      inputTokens: { total: 0, noCache: 0, cacheRead: 0, cacheWrite: 0 },
      outputTokens: { total: 0, text: 0, reasoning: 0 },
    },
    warnings: [],
  };
}

export function asStream({ content, finishReason, usage }: Generated): ReadableStream<StreamPart> {
  return new ReadableStream({
    start(controller) {
      controller.enqueue({ type: "stream-start", warnings: [] });
      for (const [index, part] of content.entries()) {
        if (part.type === "text" || part.type === "reasoning") {
          const [id, providerMetadata] = [String(index), part.providerMetadata];
          controller.enqueue({ type: `${part.type}-start`, id, providerMetadata });
          controller.enqueue({ type: `${part.type}-delta`, id, delta: part.text });
          controller.enqueue({ type: `${part.type}-end`, id, providerMetadata });
        } else controller.enqueue(part);
      }
      controller.enqueue({ type: "finish", finishReason, usage });
      controller.close();
    },
  });
}

/** The message's parts are for the application to show. Its `providerOptions` hold the exact reply. */
export function asMessage(reply: Content[]): ModelMessage {
  const content: Exclude<AssistantContent, string> = [];
  for (const part of reply) {
    if (part.type === "text") content.push({ type: "text", text: part.text });
    if (part.type === "tool-call" && !part.providerExecuted) {
      const { type, toolCallId, toolName } = part;
      content.push({ type, toolCallId, toolName, input: parseOrEmpty(part.input) });
    }
  }
  const text = JSON.stringify(reply, function (this: Record<string, unknown>, key, value) {
    const original = this[key];
    return original instanceof Uint8Array ? base64Encode(original) : value;
  });
  return { role: "assistant", content, providerOptions: { toolkernel: { reply: text } } };
}

/** Returns the reply that `asMessage` put in this message, if it is such a message. */
export function savedReply(message: ModelMessage | undefined): Content[] | undefined {
  const text = message?.providerOptions?.toolkernel?.reply;
  if (message?.role !== "assistant" || typeof text !== "string") return undefined;
  const reply: Content[] = JSON.parse(text);
  for (const part of reply) {
    const isFile = part.type === "file" || part.type === "reasoning-file";
    if (isFile && part.data.type === "url") part.data.url = new URL(part.data.url);
  }
  return reply;
}

function parseOrEmpty(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return {};
  }
}

// The scripted model that tests/interop/agents/harness.py describes.

import { simulateStreamingMiddleware, wrapLanguageModel } from "ai";
import { MockLanguageModelV3 } from "ai/test";

type Generate = MockLanguageModelV3["doGenerate"];
type Prompt = Parameters<Generate>[0]["prompt"];

// This keeps the SDK's warnings, such as for a model of an older specification, out of stdout.
globalThis.AI_SDK_LOG_WARNINGS = false;

export function fromLastPrompt<Message extends { role: string }>(messages: Message[]): Message[] {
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

export function scriptedModel(rounds = 1, onCalls = () => {}, isCut = false) {
  const doGenerate: Generate = async ({ prompt }) => {
    const [asked, ...rest] = fromLastPrompt(prompt);
    const saw = seenIn(rest);
    const usage = {
      inputTokens: { total: 1, noCache: 1, cacheRead: 0, cacheWrite: 0 },
      outputTokens: { total: 1, text: 1, reasoning: 0 },
    };
    const common = { usage, warnings: [], finishReason: { unified: "stop", raw: "" } as const };
    const calls: [string, object][] = JSON.parse((asked.content[0] as { text: string }).text);
    if (saw.length >= calls.length * rounds) {
      return { ...common, content: [{ type: "text", text: JSON.stringify(saw) }] };
    }
    onCalls();
    const content = calls.map(([toolName, input], n) => ({
      type: "tool-call" as const,
      toolCallId: `call_${n}`,
      toolName,
      input: isCut && n === calls.length - 1 ? "" : JSON.stringify(input),
    }));
    if (isCut) return { ...common, content, finishReason: { unified: "length", raw: "" } };
    return { ...common, content };
  };
  const model = new MockLanguageModelV3({ doGenerate });
  return wrapLanguageModel({ model, middleware: simulateStreamingMiddleware() });
}

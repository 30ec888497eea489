// Finds the parts of a history that concern one tool call.

import type { AssistantContent, ModelMessage, ToolContent } from "ai";

type Part = Exclude<AssistantContent, string>[number] | ToolContent[number];
export type PartOf<Type> = Extract<Part, { type: Type }>;

export function partsOf<Type extends Part["type"]>(
  messages: ModelMessage[],
  type: Type,
): PartOf<Type>[] {
  return messages
    .flatMap(({ content }) => (typeof content === "string" ? [] : (content as Part[])))
    .filter((part): part is PartOf<Type> => part.type === type);
}

export function findCall(messages: ModelMessage[], toolCallId: string) {
  return partsOf(messages, "tool-call").find((part) => part.toolCallId === toolCallId);
}

/** Returns the application's answer to the SDK's request to approve this call, if it gave one. */
export function findApproval(messages: ModelMessage[], toolCallId: string) {
  const asked = partsOf(messages, "tool-approval-request")
    .filter((part) => part.toolCallId === toolCallId)
    .map((part) => part.approvalId);
  return partsOf(messages, "tool-approval-response").find((part) =>
    asked.includes(part.approvalId),
  );
}

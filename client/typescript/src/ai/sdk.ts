// The types of a model's interface, which the package `ai` does not export by name.

import type { wrapLanguageModel } from "ai";

export type Model = ReturnType<typeof wrapLanguageModel>;
export type Prompt = Parameters<Model["doGenerate"]>[0]["prompt"];
export type Generated = Awaited<ReturnType<Model["doGenerate"]>>;
export type Content = Generated["content"][number];
export type ModelToolCall = Extract<Content, { type: "tool-call" }>;
export type StreamPart =
  Awaited<ReturnType<Model["doStream"]>>["stream"] extends ReadableStream<infer Part>
    ? Part
    : never;

// A kernel's result as the SDK stores it, and as the model gets it.

import { base64Encode } from "@bufbuild/protobuf/wire";
import type { ToolResultPart } from "ai";
import type { Client } from "../client.js";
import type { Result } from "../types.js";

// Providers refuse a request that holds a larger image.
const MAX_MEDIA_BYTES = 5n * 1024n * 1024n;

type ModelOutput = ToolResultPart["output"];
type ModelContent = Extract<ModelOutput, { type: "content" }>["value"];

/** The output of a kernel's tool. It is plain JSON, so it can be stored and sent to a page. */
export interface KernelToolOutput {
  ok: boolean;
  /** The text that the model gets, for a failure too. */
  content: string;
  /** The tool's output as JSON, for `parseJson`. It is empty if there is none, or over 256 KiB. */
  outputJson: string;
  /** Images and sounds, with their bytes in base64. */
  media: { mediaType: string; data: string }[];
}

/** A preliminary output, which `streamText` gives while the tool runs. */
export interface KernelToolProgress {
  progress: { message: string; fraction?: number };
}

export async function readOutput(kernel: Client, result: Result): Promise<KernelToolOutput> {
  const media: KernelToolOutput["media"] = [];
  for (const { artifact, data } of result.media) {
    if (!artifact || artifact.size > MAX_MEDIA_BYTES) continue;
    const bytes = data.length > 0 ? data : await kernel.readArtifact(artifact);
    media.push({ mediaType: artifact.mediaType, data: base64Encode(bytes) });
  }
  return { ok: result.ok, content: result.content, outputJson: result.outputJson, media };
}

/** `specification` is the version of the SDK's interface to models, which is "v3" in SDK 6. */
export function toModelOutput(output: KernelToolOutput, specification: string): ModelOutput {
  const { ok, content, media } = output;
  if (!ok || media.length === 0) return { type: ok ? "text" : "error-text", value: content };
  const files: ModelContent = media.map(({ mediaType, data }) =>
    specification === "v3"
      ? { type: mediaType.startsWith("image/") ? "image-data" : "file-data", mediaType, data }
      : { type: "file", mediaType, data: { type: "data", data } },
  );
  return { type: "content", value: [{ type: "text", text: content }, ...files] };
}

// A kernel's result as the SDK stores it, and as the model gets it.

import { base64Encode } from "@bufbuild/protobuf/wire";
import type { ToolResultPart } from "ai";
import type { Client } from "../client.js";
import { toHex } from "../ids.js";
import type { Result } from "../types.js";

// A provider refuses a whole request for one image that is too large, or is not of the type that its
// label gives. That image would stay in the history and end the conversation. So a type is read from
// the bytes, and what does not fit is left out. The result's text still names it.
const MAX_IMAGE_BYTES = 3_500_000n;
const SIGNATURES_IN_HEX = {
  "image/png": /^89504e470d0a1a0a/,
  "image/jpeg": /^ffd8ff/,
  "image/gif": /^474946383[79]61/,
  "image/webp": /^52494646.{8}57454250/,
};

type ModelOutput = ToolResultPart["output"];
type ModelContent = Extract<ModelOutput, { type: "content" }>["value"];

/** The output of a kernel's tool. It is plain JSON, so it can be stored and sent to a page. */
export interface KernelToolOutput {
  ok: boolean;
  /** The text that the model gets, for a failure too. */
  content: string;
  /** The tool's output as JSON, for `parseJson`. It is empty if there is none, or over 256 KiB. */
  outputJson: string;
  /** The images that a model can be shown, with their bytes in base64. */
  images: { mediaType: string; data: string }[];
}

/** A preliminary output, which `streamText` gives while the tool runs. */
export interface KernelToolProgress {
  progress: { message: string; fraction?: number };
}

export async function readOutput(kernel: Client, result: Result): Promise<KernelToolOutput> {
  const images: KernelToolOutput["images"] = [];
  for (const { artifact, data } of result.media) {
    if (!artifact || artifact.size > MAX_IMAGE_BYTES) continue;
    const bytes = data.length > 0 ? data : await kernel.readArtifact(artifact);
    const mediaType = imageTypeOf(bytes);
    if (mediaType) images.push({ mediaType, data: base64Encode(bytes) });
  }
  return { ok: result.ok, content: result.content, outputJson: result.outputJson, images };
}

function imageTypeOf(bytes: Uint8Array): string | undefined {
  const start = toHex(bytes.subarray(0, 12));
  return Object.entries(SIGNATURES_IN_HEX).find(([, signature]) => signature.test(start))?.[0];
}

/** `specification` is the version of the SDK's interface to models, which is "v3" in SDK 6. */
export function toModelOutput(output: KernelToolOutput, specification: string): ModelOutput {
  const { ok, content, images } = output;
  if (!ok || images.length === 0) return { type: ok ? "text" : "error-text", value: content };
  const files: ModelContent = images.map(({ mediaType, data }) =>
    specification === "v3"
      ? { type: "image-data", mediaType, data }
      : { type: "file", mediaType, data: { type: "data", data } },
  );
  return { type: "content", value: [{ type: "text", text: content }, ...files] };
}

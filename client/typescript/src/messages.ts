// Builds the parts of requests and reads those of responses, with no I/O.

import { create } from "@bufbuild/protobuf";
import { type Duration, durationFromMs } from "@bufbuild/protobuf/wkt";
import { KernelError } from "./errors.js";
import {
  Backoff,
  type CallRef,
  CallRefSchema,
  Outcome,
  type RetryPolicy,
  RetryPolicySchema,
  type ToolCall,
  ToolCallSchema,
  type ToolResult,
} from "./gen/toolkernel/v1/call_pb.js";
import { escapeLoneSurrogates, parseJson, stringifyJson } from "./json.js";
import type { Call, CallKey, Result, Retry } from "./types.js";

export function writeCall(call: Call): ToolCall {
  const { id, sessionId, turn, toolName, input, metadata } = call;
  const value =
    typeof input === "string" ? escapeLoneSurrogates(input) : stringifyJson(input ?? {});
  const key = { id, sessionId, turn };
  const text = { case: "inputJson", value } as const;
  const confirmedRepeatOf = call.confirmedRepeatOf && writeKey(call.confirmedRepeatOf);
  return create(ToolCallSchema, { ...key, toolName, metadata, confirmedRepeatOf, arguments: text });
}

export function writeKey({ id, sessionId, turn }: CallKey): CallRef {
  return create(CallRefSchema, { id, sessionId, turn });
}

export function writeDuration(ms: number | undefined): Duration | undefined {
  return ms === undefined ? undefined : durationFromMs(ms);
}

export function writeRetry({ attempts, backoff, baseMs, maxMs, jitter }: Retry): RetryPolicy {
  return create(RetryPolicySchema, {
    attempts,
    backoff: backoff === "fixed" ? Backoff.FIXED : Backoff.EXPONENTIAL,
    base: writeDuration(baseMs),
    max: writeDuration(maxMs),
    jitter,
  });
}

export function readResult(result: ToolResult, { isPruned }: ToolCall): Result {
  const output = result.outputJson ? parseJson(result.outputJson) : undefined;
  return { ...result, ok: result.outcome === Outcome.SUCCESS, output, isPruned };
}

/** Protobuf makes every message field optional, also those that the server always sets. */
export function required<T>(value: T | undefined, name: string): T {
  if (value === undefined) throw new KernelError(`the server's response has no ${name}`);
  return value;
}

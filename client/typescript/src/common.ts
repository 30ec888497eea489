// What both entry points export.

export type { Client } from "./client.js";
export { KernelError, type Refusal, RefusedError, UnavailableError } from "./errors.js";
export {
  type Approval,
  type Artifact,
  CallState,
  Decision,
  Effect,
  type Erasure,
  ErrorKind,
  Outcome,
  type Resolution,
  type ToolCall,
  type ToolSpec,
} from "./gen/toolkernel/v1/call_pb.js";
export { type Event, EventKind } from "./gen/toolkernel/v1/event_pb.js";
export {
  OutputStream,
  type ReadOutputResponse as OutputPiece,
  Verdict,
} from "./gen/toolkernel/v1/kernel_pb.js";
export type { ToolSwitch } from "./gen/toolkernel/v1/operator_pb.js";
export { Period, type Tally, type ToolOverview } from "./gen/toolkernel/v1/overview_pb.js";
export { RunState, type RunSummary } from "./gen/toolkernel/v1/plan_pb.js";
export { ExactNumber, type Json, parseJson, stringifyJson } from "./json.js";
export type * from "./types.js";

// What the client's methods take and return. The rest are the messages of proto/, as generated.

import type {
  CallState,
  Effect,
  Outcome,
  ToolCall,
  ToolResult,
} from "./gen/toolkernel/v1/call_pb.js";
import type { Event, EventKind } from "./gen/toolkernel/v1/event_pb.js";
import type { GetCallResponse } from "./gen/toolkernel/v1/kernel_pb.js";
import type { Json } from "./json.js";

export interface ClientOptions {
  /** A bearer token, or a function that is asked for one before every try of a request. */
  token?: string | (() => string | Promise<string>);
  /** The scope to act in. Only a credential with `all_scopes` may set it. */
  scope?: string;
  /** How long a request is sent again through one outage. The default is 30,000. */
  reconnectTimeoutMs?: number;
}

/** The server runs the call with this key once. */
export interface CallKey {
  id: string;
  /** The conversation. */
  sessionId?: string;
  /** It names the model's message, because providers reuse ids such as `call_0`. */
  turn?: number;
}

/** A call to send. Without an `id`, it gets a random one. */
export interface Call extends Partial<CallKey> {
  toolName: string;
  /** The model's own JSON text, or an object, in which a `bigint` is written as a number. */
  input?: string | object;
  metadata?: Record<string, string>;
  /** A person knows that this earlier call may have acted, and wants its repeat to run. */
  confirmedRepeatOf?: CallKey;
}

/** Who is calling, and where. `ExecutionContext` in call.proto explains each field. */
export interface Context {
  callerId?: string;
  workspace?: string;
  capabilities?: string[];
  allowedTools?: string[];
  tags?: Record<string, string>;
  assistantMessage?: string;
  metadata?: Record<string, string>;
}

/** When the server starts a tool again within one call. See `RetryPolicy` in call.proto. */
export interface Retry {
  attempts: number;
  backoff?: "fixed" | "exponential";
  baseMs?: number;
  maxMs?: number;
  jitter?: boolean;
}

/** W3C trace headers, as OpenTelemetry's `propagation.inject` writes them. */
export interface Trace {
  traceparent?: string;
  tracestate?: string;
}

export interface RequestOptions {
  /** When it aborts, the method rejects with its reason. */
  signal?: AbortSignal;
}

export interface ExecuteOptions {
  /** When it aborts, the calls are cancelled, and the method rejects with its reason. */
  signal?: AbortSignal;
  context?: Context;
  /** The longest that one attempt may run at the server. */
  timeoutMs?: number;
  retry?: Retry;
  /** These reach the tool, and are never stored. */
  secrets?: Record<string, string>;
  /** The calls' spans become children of the one that this names. */
  trace?: Trace;
  /** It gets the calls' events, such as progress, as they happen. It needs the role `watch`. */
  onEvent?: (event: Event) => void;
}

export interface SubmitOptions extends ExecuteOptions {
  /**
   * Wait for the `"result"` (the default), for the result or a `"pause"` for approval, or only for
   * the `"record"` of the call. `onEvent` is called only with `"result"`.
   */
  until?: "result" | "pause" | "record";
}

export interface BatchOptions {
  /** How many of the calls may run at once. With 1 they run in order. The default is all. */
  maxConcurrency?: number;
  /** The first call that does not succeed cancels those that are unfinished. */
  failFast?: boolean;
}

/** How a call ended. Give the model its `content`. */
export interface Result extends ToolResult {
  /** Whether the outcome is a success. */
  ok: boolean;
  /** What the tool returned. It is absent if there is none, or if it is so large that it takes `readOutput`. */
  output?: Json;
  /** The call was sent again after its retention. It did not run again, and its output is gone. */
  isPruned: boolean;
}

/** A call as it stands. */
export interface Reply {
  call: ToolCall;
  /** It is absent if the call has not ended. */
  result?: Result;
  /** Whether the call was already recorded. */
  replayed: boolean;
}

/** All that is recorded of a call. */
export interface StoredCall extends GetCallResponse {
  call: ToolCall;
  /** It is absent if the call has not ended. */
  result?: Result;
}

export interface GetCallOptions extends RequestOptions {
  /** The result is for a person to look at, so it does not count as received by the model. */
  peek?: boolean;
}

export interface OutputOptions extends RequestOptions {
  /** The attempt to start in, from 1. The default is the latest. */
  attempt?: number;
  /** How many bytes of that attempt to skip. A negative number counts from its end. */
  offset?: bigint;
  follow?: boolean;
}

/** A call or an event must pass every filter that is set. */
interface Filter extends RequestOptions {
  sessionId?: string;
  callId?: string;
  toolName?: string;
}

export interface ListCallsOptions extends Filter {
  states?: CallState[];
  createdAfter?: Date;
  createdBefore?: Date;
  outcomes?: Outcome[];
  effects?: Effect[];
  callerId?: string;
  /** Only the calls that were lost, timed out or raised, may have acted, and have no resolution. */
  unresolved?: boolean;
  /** Only the calls that have all of these whole words, numbers or ids. */
  text?: string;
  /** Only the repeats that ended without running. */
  stoppedRepeats?: boolean;
  oldestFirst?: boolean;
  /** Fill in the page's `count`. */
  withCount?: boolean;
  /** Fill in each call's `inputPreview`. */
  withInputPreviews?: boolean;
  pageSize?: number;
  pageToken?: string;
}

export interface WatchOptions extends Filter {
  /** Start after this place in the log. The default is now, and `0n` gives all that is kept. */
  afterSequence?: bigint;
  kinds?: EventKind[];
  /** End at the end of the log, in place of waiting for more. */
  stopAtEnd?: boolean;
}

/** Events in order, each once, through outages. It holds a connection only while it is iterated. */
export interface Watch extends AsyncIterable<Event> {
  /** Every event up to here has been given out. Pass it as `afterSequence` to go on later. */
  readonly sequence: bigint;
}

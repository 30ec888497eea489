// The client's driver for the shared scenarios. tests/interop/clients/harness.py has the protocol.
//
//   node driver.js grpc|http

import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import {
  type Call,
  type CallKey,
  CallState,
  type Client,
  createClient,
  Effect,
  ErrorKind,
  type Event,
  EventKind,
  Outcome,
  OutputStream,
  Period,
  parseJson,
  RefusedError,
  type Reply,
  RunState,
  stringifyJson,
  UnavailableError,
  Verdict,
} from "toolkernel";
import { createClient as createHttpClient } from "toolkernel/http";
import { Agent } from "undici";

/** Each operation reads only the fields that the protocol gives it. */
interface Request {
  id: number;
  op: keyof typeof operations;
  target: string;
  reconnect_timeout: number;
  token?: string;
  token_file?: string;
  tls?: { ca_file?: string; cert_file?: string; key_file?: string };
  call: WireCall;
  calls: WireCall[];
  wait?: keyof typeof UNTIL;
  secrets?: Record<string, string>;
  events?: boolean;
  traceparent?: string;
  text?: string;
  max_concurrency?: number;
  fail_fast?: boolean;
  a: string;
  b: string;
  request: number;
  decision: "approve" | "deny";
  session_id: string;
  after_sequence: number;
  stop_at_end?: boolean;
  page_size: number;
  artifact_id: string;
  scope?: string;
  unresolved?: boolean;
  peek?: boolean;
  read_only?: boolean;
  outcomes?: string[];
  effects?: string[];
  states: string[];
  caller_id?: string;
  effect: string;
  output_json: string;
  reason: string;
  actor: string;
  tool_name: string;
  all_scopes: boolean;
}

interface WireCall {
  tool_name: string;
  input_json: string;
  session_id: string;
  id?: string;
  turn?: number;
  confirmed_repeat_of?: WireCall;
}

const UNTIL = { result: "result", approval: "pause", none: "record" } as const;

const controllers = new Map<number, AbortController>();
let client: Client | undefined;

function kernel(): Client {
  if (!client) throw new Error("the first request must be connect");
  return client;
}

const operations = {
  connect({ target, reconnect_timeout, token, token_file, tls, scope }: Request) {
    client?.close();
    const options = {
      token: token_file ? () => readFileSync(token_file, "utf8") : token,
      scope,
      reconnectTimeoutMs: reconnect_timeout * 1000,
    };
    const pems = tls && {
      ca: read(tls.ca_file),
      cert: read(tls.cert_file),
      key: read(tls.key_file),
    };
    client =
      process.argv[2] === "http"
        ? createHttpClient({ url: target, fetch: pems && fetchWith(pems), ...options })
        : createClient({ target, tls: pems, ...options });
  },

  async execute(
    { id, call, wait = "result", secrets, events, traceparent }: Request,
    signal: AbortSignal,
  ) {
    const onEvent = events ? (event: Event) => writeEvent(id, event) : undefined;
    const options = { until: UNTIL[wait], secrets, onEvent, signal, trace: { traceparent } };
    return showReply(await kernel().submit(readCall(call), options));
  },

  async batch({ calls, max_concurrency, fail_fast, secrets }: Request, signal: AbortSignal) {
    const options = { maxConcurrency: max_concurrency, failFast: fail_fast, secrets, signal };
    return (await kernel().submitBatch(calls.map(readCall), options)).map(showReply);
  },

  async add({ a, b }: Request) {
    const input = { a: BigInt(a), b: BigInt(b) };
    return String((await kernel().execute({ toolName: "add", input })).output);
  },

  async echo_twice({ call }: Request) {
    const first = await kernel().execute(readCall(call));
    const input = first.output as Record<string, unknown>;
    return stringifyJson((await kernel().execute({ toolName: "echo", input })).output);
  },

  read_output: async ({ call }: Request) =>
    kernel().readOutput(await kernel().execute(readCall(call))),

  abort: ({ request }: Request) => controllers.get(request)?.abort(),

  cancel: ({ call }: Request) => kernel().cancel(readKey(call)),

  async preview({ call }: Request) {
    const { verdict, reason, repeatOf, canBeConfirmed } = await kernel().preview(readCall(call));
    return {
      verdict: Verdict[verdict].toLowerCase(),
      reason,
      repeat_of: showKey(repeatOf),
      can_be_confirmed: canBeConfirmed,
    };
  },

  async decide({ call, decision }: Request) {
    await kernel()[decision](readKey(call));
  },

  async watch({ id, session_id, after_sequence, stop_at_end }: Request, signal: AbortSignal) {
    const start = { afterSequence: BigInt(after_sequence), stopAtEnd: stop_at_end };
    for await (const event of await kernel().watch({ sessionId: session_id, ...start, signal })) {
      writeEvent(id, event);
    }
  },

  async stream_output({ id, call }: Request, signal: AbortSignal) {
    for await (const { stream, data } of kernel().streamOutput(readKey(call), { signal })) {
      const text = new TextDecoder().decode(data);
      write(id, { item: { stderr: stream === OutputStream.STDERR, text } });
    }
  },

  async list_calls(request: Request) {
    const { session_id, page_size, unresolved, outcomes, effects, caller_id, text } = request;
    const calls = kernel().listCalls({
      sessionId: session_id,
      pageSize: page_size,
      unresolved,
      outcomes: outcomes?.map((name) => member(Outcome, name)),
      effects: effects?.map((name) => member(Effect, name)),
      callerId: caller_id,
      text,
    });
    const ids = [];
    for await (const call of calls) ids.push(call.id);
    return ids;
  },

  async get_overview() {
    const counts: Record<string, number[]> = {};
    for (const { toolName, total, unresolved } of (await kernel().getOverview(Period.HOUR)).tools) {
      counts[toolName] = [total?.calls, total?.failed, unresolved].map(Number);
    }
    return counts;
  },

  async list_tools({ read_only }: Request) {
    const tools = await kernel().listTools();
    return tools.filter((tool) => tool.readOnly || !read_only).map((tool) => tool.name);
  },

  async read_artifact({ artifact_id }: Request) {
    const data = await kernel().readArtifact(artifact_id);
    return { size: data.length, sha256: createHash("sha256").update(data).digest("hex") };
  },

  async get_call({ call, peek }: Request) {
    const stored = await kernel().getCall(readKey(call), { peek });
    const { resolution, erasure } = stored.call;
    return {
      sent_by: stored.sentBy,
      idempotency_key: stored.idempotencyKey,
      erased_by: erasure?.erasedBy,
      resolution: resolution && {
        effect: Effect[resolution.effect].toLowerCase(),
        output_json: resolution.outputJson,
        reason: resolution.reason,
        resolved_by: resolution.resolvedBy,
      },
    };
  },

  async resolve({ call, effect, output_json, reason, actor }: Request) {
    const options = { output: parseJson(output_json), reason, actor };
    await kernel().resolve(readKey(call), member(Effect, effect), options);
  },

  disable: async ({ tool_name, reason, actor, all_scopes }: Request) =>
    (await kernel().disableTool(tool_name, { reason, actor, allScopes: all_scopes })).switchedBy,

  enable: async ({ tool_name, actor, all_scopes }: Request) =>
    (await kernel().enableTool(tool_name, { actor, allScopes: all_scopes }))?.switchedBy,

  async get_tool({ tool_name }: Request) {
    const { disabled, executorKind, switches } = await kernel().getTool(tool_name);
    return { disabled, executor_kind: executorKind, reasons: switches.map((each) => each.reason) };
  },

  async delete_session({ session_id, actor }: Request) {
    const { callCount, runCount, viewCount } = await kernel().deleteSession(session_id, { actor });
    return [callCount, runCount, viewCount].map(Number);
  },

  async list_runs({ session_id, page_size, states }: Request) {
    const filter = { sessionId: session_id, states: states.map((name) => member(RunState, name)) };
    const ids = [];
    for await (const run of kernel().listRuns({ ...filter, pageSize: page_size })) {
      ids.push(run.runId);
    }
    return ids;
  },

  list_scopes: () => kernel().listScopes(),

  reload: async () => (await kernel().reload()).addedTools,
};

function member<Enum>(members: Enum, name: string): Enum[keyof Enum] {
  return members[name.toUpperCase() as keyof Enum];
}

function read(path: string | undefined) {
  return path ? readFileSync(path) : undefined;
}

/** A browser chooses its certificates itself. In Node they go to the agent behind `fetch`. */
function fetchWith(connect: { ca?: Buffer; cert?: Buffer; key?: Buffer }): typeof fetch {
  const extra = { dispatcher: new Agent({ connect }) };
  return (url, init) => fetch(url, { ...init, ...extra });
}

function readKey({ id = "", session_id, turn }: WireCall) {
  return { id, sessionId: session_id, turn };
}

function readCall(call: WireCall): Call {
  const { tool_name, input_json, session_id, confirmed_repeat_of, ...key } = call;
  const confirmedRepeatOf = confirmed_repeat_of && readKey(confirmed_repeat_of);
  return {
    ...key,
    sessionId: session_id,
    toolName: tool_name,
    input: input_json,
    confirmedRepeatOf,
  };
}

function showKey(key: CallKey | undefined) {
  return key && { id: key.id, session_id: key.sessionId, turn: key.turn };
}

function write(id: number, line: object) {
  console.log(JSON.stringify({ id, ...line }));
}

function writeEvent(id: number, { sequence, kind, call, progress }: Event) {
  const item = { sequence: Number(sequence), kind: EventKind[kind].toLowerCase() };
  write(id, { item: { ...item, call_id: call?.id, message: progress?.message } });
}

function showReply({ call, replayed, result }: Reply) {
  return {
    id: call.id,
    state: CallState[call.state].toLowerCase(),
    replayed,
    repeat_of: showKey(call.repeatOf),
    result: result && {
      outcome: Outcome[result.outcome].toLowerCase(),
      effect: Effect[result.effect].toLowerCase(),
      content: result.content,
      output_json: result.outputJson,
      is_pruned: result.isPruned,
      error_kind: result.error && ErrorKind[result.error.kind].toLowerCase(),
      output_artifact_id: result.outputArtifact?.id,
    },
  };
}

function showError(error: unknown, signal: AbortSignal) {
  if (error instanceof RefusedError) {
    const { code, message, retryDelayMs } = error;
    return { kind: "refused", code, message, retry_delay: retryDelayMs && retryDelayMs / 1000 };
  }
  if (error instanceof UnavailableError) {
    return { kind: "unavailable", call_ids: error.calls.map((call) => call.id) };
  }
  return error === signal.reason ? { kind: "aborted" } : { kind: "other", message: String(error) };
}

async function answer(request: Request) {
  const controller = new AbortController();
  controllers.set(request.id, controller);
  try {
    write(request.id, { value: await operations[request.op](request, controller.signal) });
  } catch (error) {
    write(request.id, { error: showError(error, controller.signal) });
  }
}

for await (const line of createInterface({ input: process.stdin })) {
  for (const request of JSON.parse(line)) void answer(request);
}
client?.close();

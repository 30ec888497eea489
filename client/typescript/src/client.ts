import { timestampFromDate } from "@bufbuild/protobuf/wkt";
import { type Channels, Connection } from "./connection.js";
import { KernelError } from "./errors.js";
import { Exchange } from "./exchange.js";
import {
  type Artifact,
  Decision,
  type ToolCall,
  type ToolSpec,
} from "./gen/toolkernel/v1/call_pb.js";
import {
  type GetCallerResponse,
  KernelService,
  type ListCallsResponse,
  type ReadOutputResponse as OutputPiece,
  type PreviewResponse,
} from "./gen/toolkernel/v1/kernel_pb.js";
import { type GetOverviewResponse, Period } from "./gen/toolkernel/v1/overview_pb.js";
import { type Json, parseJson } from "./json.js";
import { readResult, required, writeCall, writeKey } from "./messages.js";
import { OperatorOperations } from "./operator.js";
import { Requester } from "./requester.js";
import type {
  BatchOptions,
  Call,
  CallKey,
  ClientOptions,
  Context,
  ExecuteOptions,
  GetCallOptions,
  ListCallsOptions,
  OutputOptions,
  Reply,
  RequestOptions,
  Result,
  StoredCall,
  SubmitOptions,
  Watch,
  WatchOptions,
} from "./types.js";
import { openWatch } from "./watch.js";

const rpc = KernelService.method;

interface DecideOptions extends RequestOptions {
  /** The model reads this after a denial. */
  reason?: string;
  /** The person who decided, where one credential serves several. */
  actor?: string;
}

/** A client of one kernel. Every method sends its request again through an outage. */
export class Client extends OperatorOperations {
  readonly #requester: Requester;

  /** @internal */
  constructor(channels: Channels, { token, scope, reconnectTimeoutMs = 30_000 }: ClientOptions) {
    if (!(reconnectTimeoutMs >= 0)) {
      throw new RangeError(`reconnectTimeoutMs must be 0 or more, not ${reconnectTimeoutMs}`);
    }
    const requester = new Requester(new Connection(channels, token, scope), reconnectTimeoutMs);
    super(requester);
    this.#requester = requester;
  }

  /** Runs a tool and waits for its result, also through an approval. */
  async execute(call: Call, options: ExecuteOptions = {}): Promise<Result> {
    return required((await this.submit(call, { ...options, until: "result" })).result, "result");
  }

  /** Runs several calls, and returns their results in the order given. */
  async executeBatch(
    calls: readonly Call[],
    options: ExecuteOptions & BatchOptions = {},
  ): Promise<Result[]> {
    const replies = await this.submitBatch(calls, { ...options, until: "result" });
    return replies.map(({ result }) => required(result, "result"));
  }

  /** Like `execute`, but it can return early, and it tells how the call was recorded. */
  async submit(call: Call, options: SubmitOptions = {}): Promise<Reply> {
    const [reply] = await new Exchange(this.#requester, [call], options).complete();
    return required(reply, "reply");
  }

  /** Like `submit`, for a batch. In order, a call that follows a paused one is paused too. */
  async submitBatch(
    calls: readonly Call[],
    options: SubmitOptions & BatchOptions = {},
  ): Promise<Reply[]> {
    return new Exchange(this.#requester, calls, options, options).complete();
  }

  /** Tells whether a new call would run, ask for approval or be denied. Nothing is recorded. */
  async preview(
    call: Call,
    { context, signal }: RequestOptions & { context?: Context } = {},
  ): Promise<PreviewResponse> {
    return this.#requester.unary(rpc.preview, { call: writeCall(call), context }, signal);
  }

  /** Cancels one call or, without an id, a session's or a turn's. Returns how many it reached. */
  async cancel(
    target: CallKey | { sessionId: string; turn?: number },
    { reason, signal }: RequestOptions & { reason?: string } = {},
  ): Promise<number> {
    // An id that is present and undefined is a mistake, and must not cancel the whole session.
    const { sessionId, turn } = target;
    const which = "id" in target ? { call: writeKey(target) } : { sessionId, turn };
    return (await this.#requester.unary(rpc.cancel, { ...which, reason }, signal)).cancelledCount;
  }

  /** Lets a call that awaits approval run. */
  approve(key: CallKey, options: DecideOptions = {}): Promise<ToolCall> {
    return this.#decide(key, Decision.APPROVE, options);
  }

  /** Ends a call that awaits approval, without running it. */
  deny(key: CallKey, options: DecideOptions = {}): Promise<ToolCall> {
    return this.#decide(key, Decision.DENY, options);
  }

  /** Returns a call as it stands. It has a result if it has ended. */
  async getCall(key: CallKey, { peek, signal }: GetCallOptions = {}): Promise<StoredCall> {
    const stored = await this.#requester.unary(rpc.getCall, { call: writeKey(key), peek }, signal);
    const call = required(stored.call, "call");
    return { ...stored, call, result: stored.result && readResult(stored.result, call) };
  }

  /** Gives the calls that pass every filter, and fetches pages as it needs them. */
  async *listCalls(options: ListCallsOptions = {}): AsyncGenerator<ToolCall> {
    let { pageToken } = options;
    do {
      const page = await this.listCallsPage({ ...options, pageToken });
      yield* page.calls;
      pageToken = page.nextPageToken;
    } while (pageToken);
  }

  /** Returns one page of `listCalls`. Watch from the first page's `sequence` to miss no change. */
  async listCallsPage(options: ListCallsOptions = {}): Promise<ListCallsResponse> {
    const { signal, createdAfter, createdBefore, ...filter } = options;
    const request = {
      ...filter,
      createdAfter: createdAfter && timestampFromDate(createdAfter),
      createdBefore: createdBefore && timestampFromDate(createdBefore),
    };
    return this.#requester.unary(rpc.listCalls, request, signal);
  }

  /** Returns each tool's calls, failures and latency in buckets, and what needs a person. */
  getOverview(period = Period.DAY, { signal }: RequestOptions = {}): Promise<GetOverviewResponse> {
    return this.#requester.unary(rpc.getOverview, { period }, signal);
  }

  /** With `portableSchemas`, each input schema is in a form that every model provider accepts. */
  async listTools(
    options: RequestOptions & { portableSchemas?: boolean } = {},
  ): Promise<ToolSpec[]> {
    const { signal, portableSchemas } = options;
    const tools: ToolSpec[] = [];
    for await (const page of this.#requester.pages(rpc.listTools, { portableSchemas }, signal)) {
      tools.push(...page.tools);
    }
    return tools;
  }

  /** Says who this client's credential is, and which roles it has. */
  getCaller({ signal }: RequestOptions = {}): Promise<GetCallerResponse> {
    return this.#requester.unary(rpc.getCaller, {}, signal);
  }

  /** Starts a watch. It has every event that happens after the promise resolves. */
  watch(options: WatchOptions = {}): Promise<Watch> {
    return openWatch(this.#requester, options);
  }

  async readArtifact(
    artifact: Artifact | string,
    { signal }: RequestOptions = {},
  ): Promise<Uint8Array> {
    const id = typeof artifact === "string" ? artifact : artifact.id;
    const chunks: Uint8Array[] = [];
    let size = 0;
    const nextRequest = () => ({ id, offset: BigInt(size) });
    for await (const { data } of this.#requester.stream(rpc.readArtifact, nextRequest, signal)) {
      chunks.push(data);
      size += data.length;
    }
    const whole = new Uint8Array(size);
    let offset = 0;
    for (const chunk of chunks) {
      whole.set(chunk, offset);
      offset += chunk.length;
    }
    return whole;
  }

  /**
   * Gives what a call's tool writes, in order and each byte once, across reconnects. Unless `follow`
   * is false it goes on, through any later attempts, until the call has ended.
   */
  async *streamOutput(key: CallKey, options: OutputOptions = {}): AsyncGenerator<OutputPiece> {
    const { signal, follow = true } = options;
    let { attempt, offset } = options;
    const nextRequest = () => ({ call: writeKey(key), attempt, offset, follow });
    for await (const piece of this.#requester.stream(rpc.readOutput, nextRequest, signal)) {
      attempt = piece.attempt;
      offset = piece.offset + BigInt(piece.data.length);
      if (piece.data.length || piece.withheld || piece.truncated) yield piece;
    }
  }

  /** Returns a result's output, which it fetches if that is large. It throws if `isPruned`. */
  async readOutput(result: Result, options: RequestOptions = {}): Promise<Json | undefined> {
    if (result.isPruned) {
      throw new KernelError("the call is past its retention, so its output is gone");
    }
    if (result.outputJson || !result.outputArtifact) return result.output;
    const bytes = await this.readArtifact(result.outputArtifact, options);
    return parseJson(new TextDecoder().decode(bytes));
  }

  /** Rejects the requests that are waiting, and closes the connections. Their calls go on. */
  close(): void {
    this.#requester.close();
  }

  async #decide(key: CallKey, decision: Decision, options: DecideOptions): Promise<ToolCall> {
    const { reason, actor, signal } = options;
    const request = { call: writeKey(key), decision, reason, actor };
    return required((await this.#requester.unary(rpc.decide, request, signal)).call, "call");
  }
}

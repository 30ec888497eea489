// Carries one try of a request, over whichever channels it is given. Failures are KernelErrors.
//
// A request has no deadline, because a call may take days. A server that has vanished therefore
// looks like one that is working. So after a try that got no answer, each request first sends a
// small probe with a deadline, until one is answered.

import {
  create,
  type DescMessage,
  type DescMethodServerStreaming,
  type DescMethodUnary,
  type MessageInitShape,
  type MessageShape,
  toBinary,
} from "@bufbuild/protobuf";
import { Code, ConnectError, type Transport } from "@connectrpc/connect";
import {
  type ExecuteRequestSchema,
  type ExecuteResponse,
  KernelService,
} from "./gen/toolkernel/v1/kernel_pb.js";
import { type Credential, Sharer } from "./sharing.js";
import { follow, unlessAborted } from "./signals.js";
import { isFromTheServer, isUnanswered, translate } from "./statuses.js";
import type { ClientOptions, Trace } from "./types.js";

const PROBE_TIMEOUT_MS = 3000;

/** The way to a server, for the length of one try. */
export interface Lease {
  transport: Transport;
  /** The server has answered that it takes no new calls, so look for one that does. */
  leave(): Promise<void>;
  /** The server has not answered a probe, so later requests must connect anew. */
  discard(): void;
  release(): void;
}

export interface Channels {
  /** This names the server in errors. */
  readonly target: string;
  /** Calls share RPCs if this is given. It runs a function once the ready promises have run. */
  readonly afterPromises?: (send: () => void) => void;
  acquire(): Lease;
  close(): void;
}

export class Connection {
  readonly #sharer: Sharer | undefined;
  #needsProbe = false;

  constructor(
    private readonly channels: Channels,
    private readonly token: ClientOptions["token"],
    private readonly scope: string | undefined,
  ) {
    const { executeEach } = KernelService.method;
    this.#sharer =
      channels.afterPromises &&
      new Sharer(
        (requests, credential, signal) =>
          this.#stream(executeEach, { requests }, credential, signal),
        channels.afterPromises,
      );
  }

  async execute(
    request: MessageInitShape<typeof ExecuteRequestSchema>,
    signal: AbortSignal,
    trace: Trace | undefined,
  ): Promise<ExecuteResponse> {
    const [credential, own] = [await this.#credential(signal), traceHeaders(trace)];
    return (
      (await this.#sharer?.execute({ request, ...own }, credential, signal)) ??
      this.#unary(KernelService.method.execute, request, { ...credential, ...own }, signal)
    );
  }

  async unary<I extends DescMessage, O extends DescMessage>(
    method: DescMethodUnary<I, O>,
    request: MessageInitShape<I>,
    signal: AbortSignal,
  ): Promise<MessageShape<O>> {
    return this.#unary(method, request, await this.#credential(signal), signal);
  }

  async *stream<I extends DescMessage, O extends DescMessage>(
    method: DescMethodServerStreaming<I, O>,
    request: MessageInitShape<I>,
    signal: AbortSignal,
    trace?: Trace,
  ): AsyncGenerator<MessageShape<O>> {
    const headers = { ...(await this.#credential(signal)), ...traceHeaders(trace) };
    yield* this.#stream(method, request, headers, signal);
  }

  async #unary<I extends DescMessage, O extends DescMessage>(
    method: DescMethodUnary<I, O>,
    request: MessageInitShape<I>,
    headers: HeadersInit,
    signal: AbortSignal,
  ): Promise<MessageShape<O>> {
    const lease = this.channels.acquire();
    try {
      if (this.#needsProbe) await this.#probe(lease, headers, signal);
      return (await lease.transport.unary(method, signal, undefined, headers, request)).message;
    } catch (error) {
      throw await this.#failure(error, lease, signal, method.input, request);
    } finally {
      lease.release();
    }
  }

  async *#stream<I extends DescMessage, O extends DescMessage>(
    method: DescMethodServerStreaming<I, O>,
    request: MessageInitShape<I>,
    headers: HeadersInit,
    signal: AbortSignal,
  ): AsyncGenerator<MessageShape<O>> {
    const lease = this.channels.acquire();
    const rpc = follow(signal); // Connect leaves a stream open when its reader stops.
    try {
      if (this.#needsProbe) await this.#probe(lease, headers, signal);
      const input = only(request);
      yield* (await lease.transport.stream(method, rpc.signal, undefined, headers, input)).message;
    } catch (error) {
      throw await this.#failure(error, lease, signal, method.input, request);
    } finally {
      rpc.abort();
      lease.release();
    }
  }

  /** The caller has given up on a try that was not answered. */
  noteSilence(): void {
    this.#needsProbe = true;
  }

  close(): void {
    this.channels.close();
  }

  async #credential(signal: AbortSignal): Promise<Credential> {
    signal.throwIfAborted();
    const given = typeof this.token === "function" ? this.token() : this.token;
    const token = (await unlessAborted(Promise.resolve(given ?? ""), signal)).trim();
    // The error of Headers would show the token.
    if (!/^[ -~]*$/.test(token)) throw new TypeError("a token must be one line of ASCII");
    return {
      ...(token && { authorization: `Bearer ${token}` }),
      ...(this.scope && { "toolkernel-scope": encodeURIComponent(this.scope) }),
    };
  }

  async #probe(lease: Lease, headers: HeadersInit, signal: AbortSignal): Promise<void> {
    try {
      const { getCaller } = KernelService.method;
      await lease.transport.unary(getCaller, signal, PROBE_TIMEOUT_MS, headers, {});
    } catch (reason) {
      const error = ConnectError.from(reason);
      if (error.code === Code.DeadlineExceeded) lease.discard();
      if (isUnanswered(error)) throw error;
    }
    this.#needsProbe = false;
  }

  async #failure<I extends DescMessage>(
    reason: unknown,
    lease: Lease,
    signal: AbortSignal,
    schema: I,
    request: MessageInitShape<I>,
  ): Promise<unknown> {
    if (signal.aborted) return signal.reason;
    const error = ConnectError.from(reason);
    if (isFromTheServer(error)) {
      if (error.code === Code.Unavailable) await lease.leave();
    } else if (isUnanswered(error)) {
      checkEncodable(schema, request);
      this.#needsProbe = true;
    }
    return translate(error, this.channels.target);
  }
}

function traceHeaders({ traceparent, tracestate }: Trace = {}): Record<string, string> {
  // Connect would report a header that it cannot send as a broken connection.
  if (!/^[ -~]*$/.test(`${traceparent}${tracestate}`)) {
    throw new TypeError("a trace header must be one line of ASCII");
  }
  return { ...(traceparent && { traceparent }), ...(tracestate && { tracestate }) };
}

/** Connect reports a request that it cannot encode with the code of a broken connection. */
function checkEncodable<I extends DescMessage>(schema: I, request: MessageInitShape<I>): void {
  try {
    toBinary(schema, create(schema, request));
  } catch (cause) {
    throw new TypeError(`the request is not valid: ${(cause as Error).message}`, { cause });
  }
}

async function* only<T>(item: T): AsyncGenerator<T> {
  yield item;
}

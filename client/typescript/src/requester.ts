// Sends a client's requests until they are answered, through outages and overload.

import type {
  DescMessage,
  DescMethodServerStreaming,
  DescMethodUnary,
  Message,
  MessageInitShape,
  MessageShape,
} from "@bufbuild/protobuf";
import type { GenMessage } from "@bufbuild/protobuf/codegenv2";
import type { Connection } from "./connection.js";
import { KernelError } from "./errors.js";
import { KernelService } from "./gen/toolkernel/v1/kernel_pb.js";
import { Resend } from "./resend.js";
import { follow } from "./signals.js";

type Paged = GenMessage<Message & { nextPageToken: string }>;

export class Requester {
  readonly #operations = new Set<AbortController>();
  #isClosed = false;

  constructor(
    readonly connection: Connection,
    private readonly reconnectTimeoutMs: number,
  ) {}

  /** Returns a controller that follows the signal and `close`. Abort it when the operation ends. */
  begin(signal: AbortSignal | undefined): AbortController {
    if (this.#isClosed) throw new KernelError("the client was closed");
    signal?.throwIfAborted();
    const operation = follow(signal);
    this.#operations.add(operation);
    operation.signal.addEventListener("abort", () => this.#operations.delete(operation));
    return operation;
  }

  newResend(): Resend {
    return new Resend(this.reconnectTimeoutMs);
  }

  async unary<I extends DescMessage, O extends DescMessage>(
    method: DescMethodUnary<I, O>,
    request: MessageInitShape<I>,
    signal: AbortSignal | undefined,
  ): Promise<MessageShape<O>> {
    const [operation, resend] = [this.begin(signal), this.newResend()];
    try {
      for (;;) {
        try {
          return await this.connection.unary(method, request, operation.signal);
        } catch (error) {
          await resend.waitAfter(error, operation.signal);
        }
      }
    } finally {
      operation.abort();
    }
  }

  /** Gives each page of a list in turn. */
  async *pages<I extends DescMessage, O extends DescMessage & Paged>(
    method: DescMethodUnary<I, O>,
    request: MessageInitShape<I>,
    signal: AbortSignal | undefined,
  ): AsyncGenerator<MessageShape<O>> {
    let pageToken = "";
    do {
      const page = await this.unary(method, { ...request, pageToken }, signal);
      yield page;
      pageToken = page.nextPageToken;
    } while (pageToken);
  }

  /** `nextRequest` is called for each try, and asks for what follows the responses so far. */
  async *stream<I extends DescMessage, O extends DescMessage>(
    method: DescMethodServerStreaming<I, O>,
    nextRequest: () => MessageInitShape<I>,
    signal: AbortSignal | undefined,
  ): AsyncGenerator<MessageShape<O>> {
    const [operation, resend] = [this.begin(signal), this.newResend()];
    try {
      for (;;) {
        try {
          const responses = this.connection.stream(method, nextRequest(), operation.signal);
          for await (const response of responses) {
            resend.gotThrough();
            yield response;
          }
          return;
        } catch (error) {
          await resend.waitAfter(error, operation.signal);
        }
      }
    } finally {
      operation.abort();
    }
  }

  /** Turns "now" into a place in the log, so that a watch can be opened later and miss nothing. */
  async endOfLog(signal: AbortSignal | undefined): Promise<bigint> {
    let sequence = 0n;
    const { watchEvents } = KernelService.method;
    for await (const response of this.stream(watchEvents, () => ({ stopAtEnd: true }), signal)) {
      sequence = response.sequence;
    }
    return sequence;
  }

  close(): void {
    this.#isClosed = true;
    for (const each of this.#operations) each.abort(new KernelError("the client was closed"));
    this.connection.close();
  }
}

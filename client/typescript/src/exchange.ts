// Follows calls from their first request to their replies.
//
// Usually one request records the calls and waits for them. In two cases a first request only
// records them, which tells whether each is new, and a second one waits:
//
// - With `onEvent`, a watch runs beside the wait. Events are masked, so no reply comes from one.
// - Secrets are never stored, so a call that another replica takes over waits until it is sent
//   again. The caller may have reached that replica before the takeover, and then hears nothing of
//   it. So a wait with secrets is cut short and repeated.
//
// A call that has its reply is not sent again, because it may have been pruned and would run anew.

import { KernelError, UnavailableError } from "./errors.js";
import type { ToolCall } from "./gen/toolkernel/v1/call_pb.js";
import type { Event } from "./gen/toolkernel/v1/event_pb.js";
import { type BatchItem, KernelService, Wait } from "./gen/toolkernel/v1/kernel_pb.js";
import { randomHex } from "./ids.js";
import {
  readResult,
  required,
  writeCall,
  writeDuration,
  writeKey,
  writeRetry,
} from "./messages.js";
import type { Requester } from "./requester.js";
import type { Resend } from "./resend.js";
import { follow } from "./signals.js";
import type { BatchOptions, Call, Reply, SubmitOptions } from "./types.js";
import { isKnown } from "./watch.js";

const RESEND_SECRETS_EVERY_MS = 10_000;
const CANCEL_TIMEOUT_MS = 5000;
const WAITS = { result: Wait.RESULT, pause: Wait.UNSPECIFIED, record: Wait.NONE };

const rpc = KernelService.method;

interface Entry {
  readonly call: ToolCall;
  reply?: Reply;
}

export class Exchange {
  readonly #calls: Call[];
  readonly #entries: Entry[];

  /** `batch` is absent for a single call. */
  constructor(
    private readonly requester: Requester,
    calls: readonly Call[],
    private readonly options: SubmitOptions,
    private readonly batch?: BatchOptions,
  ) {
    this.#calls = calls.map((call) => ({ ...call, id: call.id || `tc_${randomHex(8)}` }));
    this.#entries = this.#calls.map((call) => ({ call: writeCall(call) }));
  }

  /** Gets a reply for each call. If the caller's signal aborts, it cancels the calls. */
  async complete(): Promise<Reply[]> {
    const operation = this.requester.begin(this.options.signal);
    try {
      await this.#run(operation.signal);
      return this.#entries.map(({ reply }) => required(reply, "reply for one of the calls"));
    } catch (error) {
      if (this.options.signal?.aborted) await this.#cancel();
      else if (error instanceof UnavailableError) error.calls = this.#calls;
      throw error;
    } finally {
      operation.abort();
    }
  }

  async #run(signal: AbortSignal): Promise<void> {
    const wait = WAITS[this.options.until ?? "result"];
    const onEvent = wait === Wait.RESULT ? this.options.onEvent : undefined;
    const hasSecrets = Object.keys(this.options.secrets ?? {}).length > 0;
    if (wait === Wait.NONE || !(onEvent || hasSecrets)) {
      return this.#send(this.#entries, wait, signal);
    }
    const start = onEvent ? await this.requester.endOfLog(signal) : 0n;
    await this.#send(this.#entries, Wait.NONE, signal);
    const unfinished = this.#entries.filter(({ reply }) => !reply?.result);
    await Promise.all([
      onEvent && this.#followEvents(start, onEvent, signal),
      this.#send(unfinished, wait, signal, hasSecrets ? RESEND_SECRETS_EVERY_MS : undefined),
    ]);
  }

  async #send(entries: Entry[], wait: Wait, signal: AbortSignal, everyMs?: number): Promise<void> {
    const unanswered = new Set(entries);
    const resend = this.requester.newResend();
    while (unanswered.size > 0) {
      const attempt = follow(signal);
      const timer = everyMs && setTimeout(() => attempt.abort(), everyMs);
      try {
        return await this.#try(unanswered, wait, resend, attempt.signal);
      } catch (error) {
        signal.throwIfAborted();
        if (attempt.signal.aborted) this.requester.connection.noteSilence();
        else await resend.waitAfter(error, signal);
      } finally {
        clearTimeout(timer);
        attempt.abort();
      }
    }
  }

  async #try(unanswered: Set<Entry>, wait: Wait, resend: Resend, signal: AbortSignal) {
    const { connection } = this.requester;
    const { context, secrets, timeoutMs, retry, trace } = this.options;
    const timeout = writeDuration(timeoutMs);
    const terms = { context, secrets, wait, timeout, retry: retry && writeRetry(retry) };
    const sent = [...unanswered];
    const calls = sent.map(({ call }) => call);
    const take = (index: number, item: Pick<BatchItem, "call" | "result" | "replayed">) => {
      const entry = required(sent[index], "valid index");
      const call = required(item.call, "call");
      entry.reply = {
        call,
        result: item.result && readResult(item.result, call),
        replayed: entry.reply?.replayed ?? item.replayed,
      };
      unanswered.delete(entry);
    };
    if (!this.batch) {
      return take(0, await connection.execute({ ...terms, call: calls[0] }, signal, trace));
    }
    const { maxConcurrency, failFast } = this.batch;
    const request = { ...terms, calls, maxConcurrency, failFast };
    for await (const { items } of connection.stream(rpc.executeBatch, request, signal, trace)) {
      resend.gotThrough();
      for (const item of items) take(item.index, item);
    }
  }

  /** Passes on events until each call has had its last. A call that had already ended has none. */
  async #followEvents(start: bigint, onEvent: (event: Event) => void, signal: AbortSignal) {
    const calls = this.#entries
      .filter(({ reply }) => !(reply?.replayed && reply.result))
      .map(({ call }) => call);
    const open = new Set(calls.map(keyText));
    if (open.size === 0) return;
    const request = {
      afterSequence: start,
      sessionId: ifAllEqual(calls.map((call) => call.sessionId)),
      callId: ifAllEqual(calls.map((call) => call.id)),
    };
    for await (const response of this.requester.stream(rpc.watchEvents, () => request, signal)) {
      request.afterSequence = response.sequence;
      for (const event of response.events) {
        const key = keyText(required(event.call, "call"));
        if (!open.has(key)) continue;
        if (event.result) open.delete(key);
        if (isKnown(event)) void notify(onEvent, event);
      }
      if (open.size === 0) return;
    }
  }

  async #cancel(): Promise<void> {
    const calls = this.#entries.map(({ call }) => writeKey(call));
    const request = { calls, reason: "the caller was interrupted" };
    const deadline = AbortSignal.timeout(CANCEL_TIMEOUT_MS);
    try {
      await this.requester.unary(rpc.cancel, request, deadline);
    } catch (error) {
      if (!(error instanceof KernelError || deadline.aborted)) throw error;
    }
  }
}

/** A handler's failure must not cost the caller the result of a call that is running. */
async function notify(onEvent: (event: Event) => void, event: Event): Promise<void> {
  try {
    await onEvent(event);
  } catch (error) {
    console.error("toolkernel: onEvent failed", error);
  }
}

function keyText({ sessionId, turn, id }: ToolCall): string {
  return JSON.stringify([sessionId, turn, id]);
}

function ifAllEqual(values: string[]): string | undefined {
  return new Set(values).size === 1 ? values[0] : undefined;
}

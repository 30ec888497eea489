// Keeps track of a client's HTTP/2 connections as it moves from one replica to another.
//
// A replica that drains or cannot commit keeps its connections open. So when a server itself answers
// UNAVAILABLE, the client opens spare channels and asks for their health. New requests move to the
// first that is serving, and the old channel closes when its last request has ended. If none is
// serving, the client stays, since its server still answers reads, replays and cancels.

import type { Transport } from "@connectrpc/connect";
import { createGrpcTransport, Http2SessionManager } from "@connectrpc/connect-node";
import type { Channels, Lease } from "./connection.js";
import type { Dialer } from "./dialer.js";
import { Health, HealthCheckResponse_ServingStatus as Status } from "./gen/health_pb.js";

// Calls have no deadline, so pings are what notices a server that vanished.
const PING_INTERVAL_MS = 20_000;
const SEARCH_TIMEOUT_MS = 1000;
// A burst this long misses the healthy one of two replicas once in 65,536 times. The slow refill
// keeps a server that is alone, and refuses for a long time, from being flooded with connections.
const SPARES_IN_A_BURST = 16;
const SPARES_PER_MS = 1 / 1000;
// Node resets streams once a connection holds 10 MB, which a few large requests pass.
const MAX_SESSION_MEMORY_MB = 4096;

/**
 * Connect destroys an idle connection at a GOAWAY, and Node raises that error once the socket has
 * closed. A request or an abort in between removes Connect's listener, and the process would end.
 */
class SessionManager extends Http2SessionManager {
  override async request(...options: Parameters<Http2SessionManager["request"]>) {
    const stream = await super.request(...options);
    stream.session?.off("error", ignore).on("error", ignore);
    return stream;
  }
}

function ignore(): void {}

class Channel {
  readonly session: Http2SessionManager;
  readonly transport: Transport;
  users = 0;

  constructor(dialer: Dialer) {
    this.session = new SessionManager(
      dialer.origin,
      { pingIntervalMs: PING_INTERVAL_MS },
      { createConnection: () => dialer.dial(), maxSessionMemory: MAX_SESSION_MEMORY_MB },
    );
    this.transport = createGrpcTransport({ baseUrl: dialer.origin, sessionManager: this.session });
  }

  isServing(timeoutMs: number): Promise<boolean> {
    return this.transport.unary(Health.method.check, undefined, timeoutMs, undefined, {}).then(
      ({ message }) => message.status === Status.SERVING,
      () => false,
    );
  }
}

export class GrpcChannels implements Channels {
  readonly target: string;
  // Node runs this queue when it has run out of promises, and before any I/O or timer.
  readonly afterPromises = (send: () => void) => process.nextTick(send);
  readonly #open = new Set<Channel>();
  #current: Channel;
  #isClosed = false;
  #search: Promise<void> | undefined;
  #allowance = SPARES_IN_A_BURST;
  #refilledAt = performance.now();

  constructor(private readonly dialer: Dialer) {
    this.target = dialer.target;
    this.#current = this.#newChannel();
  }

  acquire(): Lease {
    const channel = this.#current;
    channel.users++;
    return {
      transport: channel.transport,
      leave: () => {
        this.#search ??= this.#moveFrom(channel).finally(() => {
          this.#search = undefined;
        });
        return this.#search;
      },
      discard: () => {
        if (channel === this.#current) this.#moveTo(this.#newChannel());
      },
      release: () => {
        channel.users--;
        this.#closeIfUnused(channel);
      },
    };
  }

  close(): void {
    this.#isClosed = true;
    for (const channel of this.#open) channel.session.abort();
  }

  async #moveFrom(refusing: Channel): Promise<void> {
    const now = performance.now();
    const earned = (now - this.#refilledAt) * SPARES_PER_MS;
    this.#allowance = Math.min(this.#allowance + earned, SPARES_IN_A_BURST);
    this.#refilledAt = now;
    while (this.#allowance >= 1 && refusing === this.#current && !this.#isClosed) {
      const leftMs = Math.floor(now + SEARCH_TIMEOUT_MS - performance.now());
      if (leftMs <= 0) return;
      this.#allowance--;
      const spare = this.#newChannel();
      if (await spare.isServing(leftMs)) this.#moveTo(spare);
      else this.#closeIfUnused(spare);
    }
  }

  #moveTo(channel: Channel): void {
    const old = this.#current;
    this.#current = channel;
    this.#closeIfUnused(old);
  }

  #newChannel(): Channel {
    const channel = new Channel(this.dialer);
    this.#open.add(channel);
    return channel;
  }

  #closeIfUnused(channel: Channel): void {
    if (channel.users > 0 || channel === this.#current) return;
    this.#open.delete(channel);
    channel.session.abort();
  }
}

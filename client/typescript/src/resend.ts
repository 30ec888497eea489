import { RefusedError, UnavailableError } from "./errors.js";
import { sleep } from "./signals.js";

// A try that held for this long was connected, so its failure begins a new outage. In an outage, a
// try that cannot reach the server fails within the connection's shorter PROBE_TIMEOUT_MS.
const STEADY_AFTER_MS = 5000;
const FIRST_WAIT_MS = 50;
const LONGEST_WAIT_MS = 1000;

/** Paces one request's tries through outages that each last up to `timeoutMs`. */
export class Resend {
  #outageBegan: number | undefined;
  #sentAt = 0;
  #waitMs = 0;

  constructor(private readonly timeoutMs: number) {}

  gotThrough(): void {
    this.#outageBegan = undefined;
  }

  /** Waits until the next try is due, or throws `error` to give up. */
  async waitAfter(error: unknown, signal: AbortSignal): Promise<void> {
    const askedMs = error instanceof RefusedError ? error.retryDelayMs : undefined;
    if (askedMs === undefined && !(error instanceof UnavailableError)) throw error;
    const now = performance.now();
    if (this.#outageBegan === undefined || now - this.#sentAt > STEADY_AFTER_MS) {
      this.#outageBegan = now;
      this.#waitMs = FIRST_WAIT_MS;
    }
    const leftMs = this.#outageBegan + this.timeoutMs - now;
    if (leftMs <= 0) throw error;
    const delayMs = Math.min(leftMs, askedMs || this.#waitMs * (0.5 + Math.random() / 2));
    this.#waitMs = Math.min(LONGEST_WAIT_MS, this.#waitMs * 2);
    this.#sentAt = now + delayMs;
    await sleep(delayMs, signal);
  }
}

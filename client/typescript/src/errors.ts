import type { Call } from "./types.js";

/** A request was not answered. A tool's own failure is a result, and never throws this. */
export class KernelError extends Error {
  override name = "KernelError";
}

/** Why a request was refused. The names are gRPC's status codes. */
export type Refusal =
  | "INVALID_ARGUMENT"
  | "ALREADY_EXISTS"
  | "NOT_FOUND"
  | "OUT_OF_RANGE"
  | "FAILED_PRECONDITION"
  | "UNAUTHENTICATED"
  | "PERMISSION_DENIED"
  | "RESOURCE_EXHAUSTED";

/** The server refused the request. */
export class RefusedError extends KernelError {
  override name = "RefusedError";

  constructor(
    readonly code: Refusal,
    message: string,
    /** This is set where the same request may work later. */
    readonly retryDelayMs?: number,
  ) {
    super(message);
  }
}

/** The server could not be reached, or could not take the request. */
export class UnavailableError extends KernelError {
  override name = "UnavailableError";

  /** The request's calls, with their ids. They may be recorded, and sending them again is safe. */
  calls: Call[] = [];
}

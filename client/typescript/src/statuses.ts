// Turns Connect's errors into ours.
//
// Connect reports a broken connection under many codes: Canceled for a killed server, Unknown for a
// failed fetch, InvalidArgument for half a message. The server's own errors carry an ErrorInfo, and
// that tells them apart.

import { fromBinary } from "@bufbuild/protobuf";
import { BinaryReader } from "@bufbuild/protobuf/wire";
import { DurationSchema, durationMs } from "@bufbuild/protobuf/wkt";
import { Code, type ConnectError } from "@connectrpc/connect";
import { KernelError, type Refusal, RefusedError, UnavailableError } from "./errors.js";
import type { EachError } from "./gen/toolkernel/v1/kernel_pb.js";

const REFUSALS: Partial<Record<Code, Refusal>> = {
  [Code.InvalidArgument]: "INVALID_ARGUMENT",
  [Code.AlreadyExists]: "ALREADY_EXISTS",
  [Code.NotFound]: "NOT_FOUND",
  [Code.OutOfRange]: "OUT_OF_RANGE",
  [Code.FailedPrecondition]: "FAILED_PRECONDITION",
  [Code.Unauthenticated]: "UNAUTHENTICATED",
  [Code.PermissionDenied]: "PERMISSION_DENIED",
  [Code.ResourceExhausted]: "RESOURCE_EXHAUSTED",
};
const UNANSWERED = [Code.Unavailable, Code.DeadlineExceeded, Code.Canceled];
const BROKEN_CONNECTION = [Code.Unknown, Code.Internal, Code.Aborted, Code.InvalidArgument];

export function isFromTheServer(error: ConnectError): boolean {
  return detail(error, "google.rpc.ErrorInfo") !== undefined;
}

export function isUnanswered(error: ConnectError): boolean {
  if (UNANSWERED.includes(error.code)) return true;
  return BROKEN_CONNECTION.includes(error.code) && !isFromTheServer(error);
}

export function translate(error: ConnectError, target: string): KernelError {
  const [server, cause] = [`the server at ${target}`, { cause: error }];
  if (isUnanswered(error)) {
    return new UnavailableError(`${server} is unavailable: ${error.rawMessage}`, cause);
  }
  const refusal = REFUSALS[error.code];
  if (refusal) return new RefusedError(refusal, error.rawMessage, retryDelayMs(error));
  return new KernelError(`${server} answered ${Code[error.code]}: ${error.rawMessage}`, cause);
}

/** Returns the refusal of one call of a shared RPC, unless its error is of another kind. */
export function refusalIn({ code, message, retryDelay }: EachError): RefusedError | undefined {
  const refusal = REFUSALS[code as Code];
  return refusal && new RefusedError(refusal, message, retryDelay && durationMs(retryDelay));
}

function retryDelayMs(error: ConnectError): number | undefined {
  const info = detail(error, "google.rpc.RetryInfo");
  if (!info?.length) return undefined;
  const reader = new BinaryReader(info);
  reader.tag(); // The delay is the message's only field.
  return durationMs(fromBinary(DurationSchema, reader.bytes()));
}

function detail(error: ConnectError, type: string): Uint8Array | undefined {
  for (const each of error.details) {
    if ("type" in each && each.type === type) return each.value;
  }
  return undefined;
}

"""What a client raises."""

from enum import StrEnum

from toolkernel._shared.calls import ToolCall


class KernelError(Exception):
    """A request was not answered. A tool's own failure is a result, and never raises this."""


class Refusal(StrEnum):
    """Why a request was refused. The names are gRPC's status codes."""

    INVALID_ARGUMENT = "INVALID_ARGUMENT"
    ALREADY_EXISTS = "ALREADY_EXISTS"
    NOT_FOUND = "NOT_FOUND"
    OUT_OF_RANGE = "OUT_OF_RANGE"
    FAILED_PRECONDITION = "FAILED_PRECONDITION"
    UNAUTHENTICATED = "UNAUTHENTICATED"
    PERMISSION_DENIED = "PERMISSION_DENIED"
    RESOURCE_EXHAUSTED = "RESOURCE_EXHAUSTED"


class RefusedError(KernelError):
    """The server refused the request and recorded nothing.

    `retry_delay` is set, in seconds, where the same request may work later.
    """

    def __init__(self, code: Refusal, message: str, retry_delay: float | None = None) -> None:
        super().__init__(code, message, retry_delay)
        self.code = code
        self.retry_delay = retry_delay

    def __str__(self) -> str:
        return str(self.args[1])


class UnavailableError(KernelError):
    """The server could not be reached, or could not take the request.

    If the request held calls, they may be recorded. `calls` has them with their ids, and sending
    those again is safe.
    """

    calls: tuple[ToolCall, ...] = ()

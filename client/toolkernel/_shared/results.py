"""How a call ended."""

from enum import StrEnum, auto
from typing import Any, Self, TypeVar

from msgspec.structs import replace

from toolkernel._shared import exact_json
from toolkernel._shared.artifacts import Artifact, Media
from toolkernel._shared.output import OutputError, encode_output
from toolkernel._shared.text import capped
from toolkernel._shared.value import Value

MAX_ERROR_BYTES = 4096
SURROGATE_NOTICE = "[The output has lone surrogates, which are not text. U+FFFD stands for each.]"
_MAX_RETRY_AFTER = 365 * 86400


class Outcome(StrEnum):
    SUCCESS = auto()
    FAILURE = auto()
    CANCELLED = auto()
    TIMEOUT = auto()
    UNKNOWN = auto()


class Effect(StrEnum):
    """Whether the tool never ran, started without returning a success, or returned one."""

    NONE = auto()
    POSSIBLE = auto()
    APPLIED = auto()


class ErrorKind(StrEnum):
    UNKNOWN_TOOL = auto()
    VALIDATION_ERROR = auto()
    EXECUTION_ERROR = auto()
    UNHANDLED_ERROR = auto()
    OUTPUT_ERROR = auto()
    UNAVAILABLE = auto()
    DENIED = auto()
    TIMEOUT = auto()
    CANCELLED = auto()
    WORKER_LOST = auto()


_MEANING = {
    ErrorKind.UNKNOWN_TOOL: (Outcome.FAILURE, Effect.NONE),
    ErrorKind.VALIDATION_ERROR: (Outcome.FAILURE, Effect.NONE),
    ErrorKind.UNAVAILABLE: (Outcome.FAILURE, Effect.NONE),
    ErrorKind.DENIED: (Outcome.FAILURE, Effect.NONE),
    ErrorKind.EXECUTION_ERROR: (Outcome.FAILURE, Effect.POSSIBLE),
    ErrorKind.UNHANDLED_ERROR: (Outcome.FAILURE, Effect.POSSIBLE),
    ErrorKind.OUTPUT_ERROR: (Outcome.FAILURE, Effect.APPLIED),
    ErrorKind.TIMEOUT: (Outcome.TIMEOUT, Effect.POSSIBLE),
    ErrorKind.CANCELLED: (Outcome.CANCELLED, Effect.POSSIBLE),
    ErrorKind.WORKER_LOST: (Outcome.UNKNOWN, Effect.POSSIBLE),
}


class ErrorDetail(Value, frozen=True, kw_only=True):
    kind: ErrorKind
    message: str
    retryable: bool = False
    retry_after: float = 0.0
    """The tool asked for this many seconds to pass before a retry."""


class ToolResult(Value, frozen=True, kw_only=True):
    """The one answer to a call. Give the model `content`, whatever the outcome."""

    outcome: Outcome
    effect: Effect
    output_json: str = ""
    content: str = ""
    media: tuple[Media, ...] = ()
    error: ErrorDetail | None = None
    duration: float = 0.0
    """The last attempt ran for this many seconds."""
    output_artifact: Artifact | None = None
    artifacts: tuple[Artifact, ...] = ()

    @classmethod
    def success(cls, output: object = None) -> Self:
        """Build a success in an executor or a hook. An output that is not JSON is OUTPUT_ERROR."""
        try:
            text, media, has_lost_text = encode_output(output)
        except OutputError as error:
            message = f"The tool's output cannot be held in JSON: {error}."
            return cls.failure(message, kind=ErrorKind.OUTPUT_ERROR)
        result = cls(outcome=Outcome.SUCCESS, effect=Effect.APPLIED, output_json=text, media=media)
        return with_surrogate_notice(result) if has_lost_text else result

    @classmethod
    def failure(
        cls,
        message: str,
        *,
        kind: ErrorKind = ErrorKind.EXECUTION_ERROR,
        retryable: bool = False,
        retry_after: float = 0.0,
        output: object = None,
    ) -> Self:
        """Build a failure in an executor or a hook. `kind` sets the outcome and the effect.

        `output` is what the tool had produced so far.
        """
        outcome, effect = _MEANING[kind]
        error = ErrorDetail(
            kind=ErrorKind(kind),
            message=capped(message, MAX_ERROR_BYTES),
            retryable=bool(retryable),
            retry_after=float(min(retry_after, _MAX_RETRY_AFTER)) if retry_after > 0 else 0.0,
        )
        text, media, _ = ("", (), False) if output is None else encode_output(output)
        return cls(outcome=outcome, effect=effect, error=error, output_json=text, media=media)

    @property
    def output(self) -> Any:
        """A fresh copy of what the tool returned, or None if it returned nothing.

        Raises ValueError if the output is too large to be inline: see `output_artifact`. It also
        does if the output is gone: see `is_pruned`.
        """
        if self.output_json:
            return exact_json.decode(self.output_json)
        if self.output_artifact:
            raise ValueError(
                f"the output is {self.output_artifact.size:,} bytes, too large to be inline; "
                "read its JSON with client.read_artifact(result.output_artifact)"
            )
        return None

    @property
    def is_pruned(self) -> bool:
        """The call was sent again after its retention, so only its outcome and effect are known."""
        return False

    @property
    def is_success(self) -> bool:
        return self.outcome is Outcome.SUCCESS

    @property
    def is_failure(self) -> bool:
        """This is true only for Outcome.FAILURE. To catch every bad end, use `not is_success`."""
        return self.outcome is Outcome.FAILURE

    @property
    def is_cancelled(self) -> bool:
        return self.outcome is Outcome.CANCELLED

    @property
    def is_timeout(self) -> bool:
        return self.outcome is Outcome.TIMEOUT

    @property
    def is_unknown(self) -> bool:
        return self.outcome is Outcome.UNKNOWN


class PrunedResult(ToolResult, frozen=True, kw_only=True):
    """The wire marks the call and not its result, but `execute` returns the result alone."""

    @property
    def is_pruned(self) -> bool:
        return True

    @property
    def output(self) -> Any:
        raise ValueError("the call is past its retention, so its output is gone; see is_pruned")


_R = TypeVar("_R", bound=ToolResult)


def with_surrogate_notice(result: _R) -> _R:
    text = result.content or (result.output if result.output_json[0] == '"' else result.output_json)
    return replace(result, content=f"{SURROGATE_NOTICE}\n{text}")

"""The context of a call: who made it, and what the running tool can do."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, TextIO, cast

from toolkernel._shared.artifacts import Artifacts
from toolkernel._shared.canceller import Canceller
from toolkernel._shared.live_output import OutputFile, OutputStream
from toolkernel._shared.value import EMPTY_MAP, FrozenMap, Value, freeze_map, freeze_names


class AttemptHandle(Protocol):
    """The attempt behind a context. The server and each worker process have their own kind."""

    canceller: Canceller
    secrets: Mapping[str, str]

    @property
    def artifacts(self) -> Artifacts: ...

    @property
    def trace_headers(self) -> Mapping[str, str]: ...

    @property
    def idempotency_key(self) -> str: ...

    @property
    def attempt_key(self) -> str: ...

    def progress(self, message: str, fraction: float | None) -> None: ...

    def write_output(self, stream: OutputStream, data: bytes) -> None: ...


if TYPE_CHECKING:
    _AttemptField = AttemptHandle | None
else:
    _AttemptField = Any  # The field is never encoded, but msgspec inspects every field's type.


class ExecutionContext(Value, frozen=True, kw_only=True):
    """A caller fills in the fields. A tool that takes one also gets the members below them.

    Outside a running call those members are inert, so a tool can be tested as a plain function.
    """

    session_id: str = ""
    turn: int = 0
    caller_id: str = ""
    workspace: str = ""
    """A caller gives a path relative to its workspace root. A tool gets the absolute path."""
    capabilities: Sequence[str] = ()
    allowed_tools: Sequence[str] = ()
    tags: Mapping[str, str] = EMPTY_MAP
    assistant_message: str = ""
    metadata: Mapping[str, str] = EMPTY_MAP
    _attempt: _AttemptField = None

    def __post_init__(self) -> None:
        if not type(self.capabilities) is type(self.allowed_tools) is tuple:
            freeze_names(self, "capabilities")
            freeze_names(self, "allowed_tools")
        if not type(self.tags) is type(self.metadata) is FrozenMap:
            freeze_map(self, "tags")
            freeze_map(self, "metadata")

    @property
    def canceller(self) -> Canceller:
        """It fires when the call is cancelled, times out, or outlasts the server's shutdown."""
        return self._attempt.canceller if self._attempt else Canceller()

    @property
    def artifacts(self) -> Artifacts:
        return self._attempt.artifacts if self._attempt else Artifacts()

    @property
    def idempotency_key(self) -> str:
        """This key is the same for every attempt of a call. Pass it to the services you call."""
        return self._attempt.idempotency_key if self._attempt else ""

    @property
    def attempt_key(self) -> str:
        """This key is new for each attempt. A reconciler gets that of the attempt in question."""
        return self._attempt.attempt_key if self._attempt else ""

    @property
    def secrets(self) -> Mapping[str, str]:
        """The caller sent these secrets for the tool alone."""
        return self._attempt.secrets if self._attempt else EMPTY_MAP

    @property
    def trace_headers(self) -> Mapping[str, str]:
        """Pass these W3C trace headers to what the tool calls. They are empty without a trace."""
        return self._attempt.trace_headers if self._attempt else EMPTY_MAP

    @property
    def stdout(self) -> TextIO:
        """Callers can read what is written to this file while the tool still runs."""
        return self._output_file(OutputStream.STDOUT)

    @property
    def stderr(self) -> TextIO:
        return self._output_file(OutputStream.STDERR)

    def progress(self, message: str = "", fraction: float | None = None) -> None:
        """Report progress to watchers, from any thread. `fraction` runs from 0 to 1."""
        if self._attempt:
            self._attempt.progress(str(message), None if fraction is None else float(fraction))

    def _output_file(self, stream: OutputStream) -> TextIO:
        write = partial(self._attempt.write_output, stream) if self._attempt else lambda data: None
        return cast(TextIO, OutputFile(write))

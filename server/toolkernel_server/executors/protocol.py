"""The public extension points: executors and around-hooks."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

from msgspec.structs import replace

from toolkernel import ExecutionContext, ToolCall, ToolResult
from toolkernel._shared.context import AttemptHandle
from toolkernel_server.results.outputs import Summarized

_T = TypeVar("_T")


@dataclass(frozen=True, kw_only=True)
class ToolDefinition:
    """A tool that an executor offers."""

    name: str
    description: str = ""
    input_schema: Mapping[str, Any] = field(default_factory=lambda: {"type": "object"})
    output_schema: Mapping[str, Any] | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The tool's own settings, such as {"idempotent": True}. The config's override them."""


class StoredText(NamedTuple):
    size: int
    read_from: Callable[[int], Awaitable[bytes]]
    """It gives the next bytes, and none at the end."""


class RunningAttempt(AttemptHandle, Protocol):
    """What the kernel offers an executor during one attempt. Use it on the event loop."""

    @property
    def scope(self) -> str: ...

    @property
    def credential(self) -> tuple[str, str]:
        """The name and the issuer of the credential that made the call."""

    @property
    def time_left(self) -> float:
        """The attempt times out after this many more seconds."""

    @property
    def is_reattaching(self) -> bool:
        """An earlier server began this attempt."""

    @property
    def needs_whole_output(self) -> bool:
        """A hook or the policy reads the output, so the output must be in the result."""

    @property
    def values_to_mask(self) -> Sequence[str]:
        """These are the call's secrets and the executor's credentials, for one that spools."""

    def interruptible(self) -> AbstractContextManager[None]:
        """Turn the request to stop into asyncio's cancellation, which remote clients pass on."""

    def timeout_paused(self) -> AbstractContextManager[None]:
        """Keep a wait, such as for a worker to start, out of the timeout and the duration."""

    def finishing(self) -> AbstractContextManager[None]:
        """Mark work on the output of a tool that has ended. No timeout or stop cuts it short."""

    async def convert_output(self, size: int, job: Callable[[], _T]) -> _T:
        """Run `job` on an output of `size` bytes: on a thread, as `finishing`, if it is large."""

    def adopt_spool(self, spooled: Summarized) -> None:
        """Take an output and files that are already checked, scrubbed and spooled."""

    def report_new_state(self) -> None:
        """Say that this attempt is the first in its session's own process."""

    def report_abandoned(self) -> None:
        """Say that `execute` gives up on a tool of ours that is still running."""

    def truncate_output(self) -> None:
        """Mark the live output as cut short by `max_output_bytes`."""

    def output_backlog(self) -> asyncio.Future[None] | None:
        """If too much live output waits for the store, return a future for when more may come."""

    async def result_in_session(self, call_id: str, turn: int) -> StoredText:
        """Return another call's output, as its credential may see it. Raises ToolError."""


class AttemptContext(ExecutionContext, frozen=True, kw_only=True):
    """The context that the kernel gives to every executor and hook."""

    if TYPE_CHECKING:
        _attempt: RunningAttempt

    @property
    def attempt(self) -> RunningAttempt:
        return self._attempt

    def detached(self) -> ExecutionContext:
        """Return only the caller's fields, which can be sent to another process."""
        return replace(self, _attempt=None)


class ToolExecutor(Protocol):
    """Lists tools and runs one attempt at a call.

    Identity, validation, limits, timeouts, retries, storage and events are the kernel's work.
    Every method runs on the server's event loop, and must not block it.
    """

    async def list_tools(self) -> Sequence[ToolDefinition]: ...

    async def execute(self, call: ToolCall, context: AttemptContext) -> ToolResult:
        """Run the tool on `call.input`, which has passed its schema.

        Return `ToolResult.success` or `ToolResult.failure`, or raise as a tool would. The kind
        UNAVAILABLE promises that the tool never got the call; WORKER_LOST says that nobody knows.

        To stop an attempt the kernel fires `context.canceller`, and `kill_grace` later cancels
        this task. Return or raise only once the tool has stopped. You may catch the
        CancelledError to return the output so far; the kernel still sets the outcome.
        """

    async def close(self) -> None:
        """Release everything. Called once, also when the server fails to start."""


class ExecutorHost(Protocol):
    """What the server offers a factory: `def factory(options, host) -> ToolExecutor`."""

    @property
    def base_dir(self) -> Path:
        """The config file's directory, which its paths are relative to."""


Proceed = Callable[[], Awaitable[ToolResult]]
"""Runs the remaining hooks and the tool. It can be called once."""

Hook = Callable[[ToolCall, AttemptContext, Proceed], Awaitable[ToolResult]]
"""Wraps each attempt: `async def hook(call, context, proceed) -> ToolResult`."""

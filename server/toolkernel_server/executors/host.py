"""The interface between the kernel and the built-in executors, beyond the public protocol."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar, runtime_checkable

from toolkernel import ExecutionContext, OutputStream
from toolkernel_server.config.loading import Config
from toolkernel_server.config.settings import Limits, ToolSettings
from toolkernel_server.executors.protocol import ToolDefinition
from toolkernel_server.processes.sandbox.launcher import Launcher
from toolkernel_server.processes.sandbox.sandbox import Sandbox
from toolkernel_server.processes.spawner import Spawner
from toolkernel_server.results.outputs import MAX_BYTES_ON_LOOP, Summarized

_T = TypeVar("_T")


@dataclass(frozen=True)
class Host:
    config: Config
    spawner: Spawner
    launcher: Launcher

    @property
    def base_dir(self) -> Path:
        return self.config.base_dir

    @property
    def limits(self) -> Limits:
        return self.config.settings.limits

    @property
    def overrides(self) -> Mapping[str, ToolSettings]:
        return self.config.settings.tools


@dataclass(frozen=True, eq=False)
class Capacity:
    """A limit on running attempts that several tools share. Calls beyond it stay PENDING."""

    size: int


@dataclass(frozen=True, kw_only=True)
class BuiltinTool(ToolDefinition):
    capacity: Capacity | None = None
    reattaches: bool = False
    """An attempt keeps running when its server stops, and `execute` can attach to it again."""
    affinity: str = ""
    """Tools with the same value here share one process, and its state, in each session."""
    reads_results: bool = False
    has_unicode_patterns: bool = False
    """Its schema's patterns were written for pydantic, to which a word may have any letters."""


class ForeignError(Exception):
    """An exception that a tool raised in another process."""

    def __init__(self, class_name: str, message: str, traceback: str) -> None:
        super().__init__(message)
        self.class_name = class_name
        self.traceback = traceback


class StoredText(NamedTuple):
    size: int
    read_from: Callable[[int], Awaitable[bytes]]
    """It gives the next bytes, and none at the end."""


class RunningAttempt(ABC):
    """The attempt behind a tool's context, as the built-in executors see it."""

    scope: str
    credential: tuple[str, str]
    """This is the name and the issuer of the credential that made the call."""
    has_new_state: bool
    """An executor sets this if the attempt is the first in its session's own process."""
    is_reattaching: bool
    """An earlier server began this attempt."""
    needs_whole_output: bool
    """A hook or the policy reads the output, so the output must be in the result."""
    spooled: Summarized | None
    """An executor sets this to an output and files that it has checked, scrubbed and spooled."""

    @property
    @abstractmethod
    def time_left(self) -> float:
        """The attempt times out after this many more seconds."""

    @abstractmethod
    def write_output(self, stream: OutputStream, data: bytes) -> None: ...

    @abstractmethod
    def truncate_output(self) -> None:
        """Mark the live output as cut short by `max_output_bytes`."""

    @abstractmethod
    def output_backlog(self) -> asyncio.Future[None] | None:
        """If too much live output waits for the store, return a future for when more may come."""

    @abstractmethod
    async def result_in_session(self, call_id: str, turn: int) -> StoredText:
        """Return another call's output, as its credential may see it. Raises ToolError."""

    @abstractmethod
    def start_clock(self) -> None: ...

    @abstractmethod
    def pause_clock(self) -> None: ...

    @abstractmethod
    def finishing(self) -> AbstractContextManager[None]:
        """Mark work on the output of a tool that has ended. No timeout or stop cuts it short."""

    @abstractmethod
    async def off_loop(self, job: Callable[[], _T]) -> _T:
        """Run `job` on a thread, as work that `finishing` protects."""


@runtime_checkable
class Reachable(Protocol):
    async def reach(self) -> str | None:
        """Return why a call could not get through, or None, without making a call."""


@runtime_checkable
class Sandboxable(Protocol):
    sandbox: Sandbox | None


@runtime_checkable
class KeepsSessions(Protocol):
    async def end_session(self, scope: str, session_id: str) -> None:
        """Stop the processes that hold this session's state."""


def attempt_of(context: ExecutionContext) -> RunningAttempt:
    """Return the attempt for which the kernel made this context."""
    if not isinstance(attempt := context._attempt, RunningAttempt):
        raise TypeError("a built-in executor needs the context that the kernel gave to the call")
    return attempt


@contextmanager
def interruptible(context: ExecutionContext) -> Iterator[None]:
    """Turn the request to stop into asyncio's cancellation, which remote clients pass on."""
    task = asyncio.current_task()
    assert task
    undo = context.canceller.on_cancel(task.cancel)
    try:
        yield
    finally:
        undo()


@contextmanager
def timeout_paused(context: ExecutionContext) -> Iterator[None]:
    """Keep a wait, such as for a worker to start, out of the attempt's timeout and duration."""
    attempt = attempt_of(context)
    attempt.pause_clock()
    try:
        yield
    finally:
        attempt.start_clock()


async def convert_output(context: ExecutionContext, size: int, job: Callable[[], _T]) -> _T:
    """Run `job` on an output of `size` bytes: on the loop if it is small, or else on a thread."""
    return job() if size <= MAX_BYTES_ON_LOOP else await attempt_of(context).off_loop(job)

"""One start of a tool: its clock, and the one way of stopping it, whatever the cause."""

import asyncio
import logging
import time
from collections.abc import Callable
from enum import Enum, auto

from msgspec.structs import replace

from toolkernel import Artifacts, Canceller, ErrorKind, ToolResult
from toolkernel_server.kernel.catalog import Tool
from toolkernel_server.kernel.invocation import STOPPED, Invocation
from toolkernel_server.kernel.progress import ProgressReports, Report
from toolkernel_server.kernel.runtime import Runtime
from toolkernel_server.model.records import CallRecord
from toolkernel_server.model.states import overrule

_log = logging.getLogger("toolkernel")

# Time enough to reap a killed process group. What is still alive after it cannot be killed.
_ABANDON_AFTER = 1.0


class Stop(Enum):
    CANCEL = auto()
    TIMEOUT = auto()
    SHUTDOWN = auto()


class Attempt:
    """It is also the `Run` behind the tool's context."""

    def __init__(
        self,
        runtime: Runtime,
        tool: Tool,
        record: CallRecord,
        workspace: str,
        on_change: Callable[[], None],
    ) -> None:
        self.canceller = Canceller()
        self.artifacts = Artifacts(runtime.limits.max_output_bytes)
        self.result: ToolResult | None = None
        self.stopped_by: Stop | None = None
        self.abandoned = False
        """It has a result, but the tool would not stop, and lives on until `task` is done."""
        self._runtime = runtime
        self._key = record.key
        self._on_change = on_change
        self._reports = ProgressReports(runtime.loop, on_change)
        self._timeout = min(tool.spec.timeout, record.terms.timeout or tool.spec.timeout)
        self._spent = 0.0
        self._running_since: float | None = None
        self._timer: asyncio.TimerHandle | None = None
        context = replace(record.context, workspace=workspace, _run=self)
        invocation = Invocation(tool, runtime.hooks, record.call, context)
        self.task = runtime.loop.create_task(self._run(invocation))

    @property
    def idempotency_key(self) -> str:
        return self._key.digest()

    @property
    def time_left(self) -> float:
        since = self._running_since
        return self._timeout - self._spent - (0 if since is None else time.perf_counter() - since)

    def progress(self, message: str, fraction: float | None) -> None:
        if self.result is None:
            self._reports.add(message, fraction)

    def take_reports(self) -> list[Report]:
        return self._reports.take(last=self.result is not None)

    def start_clock(self) -> None:
        self._running_since = time.perf_counter()
        if self.stopped_by is None:
            self._set_timer(self.time_left, self._time_out)

    def pause_clock(self) -> None:
        if self._running_since is not None:
            self._spent += time.perf_counter() - self._running_since
            self._running_since = None
        if self._timer and self.stopped_by is None:
            self._timer.cancel()

    def stop(self, cause: Stop, reason: str) -> None:
        """Ask; after `kill_grace`, force; and if that fails too, answer without the tool."""
        if self.stopped_by is None and self.result is None:
            self.stopped_by = cause
            self._set_timer(self._runtime.kill_grace, self._force)
            self.canceller.cancel(reason)

    async def _run(self, invocation: Invocation) -> None:
        self.start_clock()
        self._conclude(await invocation.run())

    def _time_out(self) -> None:
        self.stop(Stop.TIMEOUT, "the call timed out")

    def _force(self) -> None:
        self.task.cancel()
        self._set_timer(_ABANDON_AFTER, self._abandon)

    def _abandon(self) -> None:
        _log.warning("the tool for %s ignores the request to stop, and is still running", self._key)
        self.abandoned = True
        self._conclude(STOPPED)

    def _conclude(self, result: ToolResult) -> None:
        if self.result is not None:
            return
        self.pause_clock()
        if self._timer:
            self._timer.cancel()
        if self.stopped_by is Stop.TIMEOUT:
            message = f"The tool ran past its timeout of {self._timeout:g} s."
            result = overrule(result, ErrorKind.TIMEOUT, message)
        self.result = replace(result, duration=round(self._spent, 6))
        self._on_change()

    def _set_timer(self, delay: float, action: Callable[[], None]) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._runtime.loop.call_later(delay, action)

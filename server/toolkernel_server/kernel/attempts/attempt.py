"""One start of a tool: its clock, and the one way of stopping it, whatever the cause.

Once the tool has ended, its output is checked, scrubbed and, if it is large, spooled. That can take
seconds, on a thread or in a worker process. It is not the tool's time, and there is nothing left to
stop, so neither a timeout nor a stop cuts it short. `outcome` is set only when it is done.

Every attempt gets exactly one outcome, even if the server's own code raises on the way there.
"""

import asyncio
import logging
import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from traceback import format_tb
from typing import TypeVar

from msgspec.structs import asdict, replace

from toolkernel import Artifacts, Canceller, ErrorKind, OutputStream, ToolCall, ToolResult
from toolkernel._shared.artifacts import take_files
from toolkernel._shared.tracing import trace_headers
from toolkernel_server.calls.outcomes import AttemptOutcome, Stop, overrule
from toolkernel_server.calls.packaging import output_limits
from toolkernel_server.calls.records import Blob, CallRecord
from toolkernel_server.calls.residence import Residence
from toolkernel_server.catalog.redacting import under_current_redact
from toolkernel_server.concurrency.threads import run_on_thread
from toolkernel_server.executors.protocol import AttemptContext, StoredText
from toolkernel_server.executors.spool import write_spool
from toolkernel_server.kernel.admission import Permit
from toolkernel_server.kernel.attempts.invocation import STOPPED, Invocation
from toolkernel_server.kernel.attempts.live_output import LiveOutput, Screen
from toolkernel_server.kernel.attempts.progress import ProgressReports, Report
from toolkernel_server.kernel.attempts.sessions import result_in_session
from toolkernel_server.kernel.observer import CurrentCall, current_call
from toolkernel_server.kernel.runtime import Runtime
from toolkernel_server.redaction.pointers import redacted_inputs, redacts_output
from toolkernel_server.redaction.scrubbing import (
    Found,
    Scrubber,
    scrubber_of_redacted,
    scrubber_of_secrets,
)
from toolkernel_server.results.checking import checked_files, output_lost
from toolkernel_server.results.outputs import (
    MAX_BYTES_IN_MEMORY,
    MAX_BYTES_ON_LOOP,
    File,
    Summarized,
    size_of,
    without_output,
)

_log = logging.getLogger("toolkernel")
_T = TypeVar("_T")

# Time enough to reap a killed process group. What is still alive after it cannot be killed.
_ABANDON_AFTER = 1.0
_MAX_INPUT_TO_READ_ON_THE_LOOP = 1024
_MAX_INPUT_TO_START_AT_ONCE = 4096
_making_a_part = threading.Lock()


class Attempt:
    """It is also the `RunningAttempt` that the executor gets.

    `on_change` is called when there is progress, live output or an outcome. Most tools write no
    output, report no progress and save no files, so each of those parts is made at its first use.
    """

    def __init__(
        self,
        runtime: Runtime,
        permit: Permit,
        record: CallRecord,
        call: ToolCall,
        workspace: str,
        secrets: Mapping[str, str],
        on_change: Callable[[], None],
        is_reattaching: bool,
    ) -> None:
        status, request = record
        self.scope = request.key.scope
        self.output: LiveOutput | None = None
        self.canceller = Canceller()
        self.secrets = secrets
        self.is_reattaching = is_reattaching
        self.outcome: AttemptOutcome | None = None
        self._runtime = runtime
        self._permit = permit
        self._request = under_current_redact(runtime.catalog, request)
        self._status = status
        self._number = call.attempt
        self._artifacts: Artifacts | None = None
        self._reports: ProgressReports | None = None
        self._keyring = permit.tool.source.keyring
        self._spooled: Summarized | None = None
        self._has_new_state = False
        self._stopped_by: Stop | None = None
        self._is_abandoned = False
        self._ended = False
        self._finishing = 0
        self._deferred_stops: dict[Stop, Callable[[], None]] = {}
        self._on_change = on_change
        self._timeout = permit.clearance.timeout
        self._monotonic = runtime.world.monotonic
        self._spent = 0.0
        self._running_since: float | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._pauses = 0
        fields = asdict(request.context)
        fields["workspace"], fields["_attempt"] = workspace, self
        context = AttemptContext(**fields)
        invocation = Invocation(permit.tool, permit.guards.hooks, call, context, is_reattaching)
        self.task = runtime.loop.create_task(self._run(invocation))

    @property
    def credential(self) -> tuple[str, str]:
        return self._request.options.grant.identity

    @property
    def idempotency_key(self) -> str:
        return self._status.idempotency_key

    @property
    def attempt_key(self) -> str:
        # A call and its repeat can share an idempotency key, and each counts from 1.
        return f"{self._status.own_key}-{self._number}"

    @property
    def needs_whole_output(self) -> bool:
        return bool(self._permit.guards.hooks) or self._permit.reads_the_output

    @property
    def values_to_mask(self) -> Sequence[str]:
        credentials = self._keyring.values
        return (*self.secrets.values(), *credentials) if self.secrets else credentials

    @property
    def residence(self) -> Residence:
        return self._permit.clearance.settings.residence

    @property
    def artifacts(self) -> Artifacts:
        limit = self._runtime.limits.max_output_bytes
        with _making_a_part:
            self._artifacts = self._artifacts or Artifacts(limit, self.idempotency_key)
        return self._artifacts

    @property
    def trace_headers(self) -> Mapping[str, str]:
        # With no span of our own, the caller's is still passed on.
        return (self._runtime.observer and trace_headers()) or self._request.options.trace

    @property
    def time_left(self) -> float:
        since = self._running_since
        return self._timeout - self._spent - (0 if since is None else self._monotonic() - since)

    def progress(self, message: str, fraction: float | None) -> None:
        if not self._ended:
            with _making_a_part:
                self._reports = self._reports or self._new_reports()
            self._reports.add(message, fraction)

    def write_output(self, stream: OutputStream, data: bytes) -> None:
        if data and not (self._ended or self._permit.is_for_a_reconciler):
            with _making_a_part:
                self.output = self.output or self._new_output()
            self.output.write(stream, data)

    def truncate_output(self) -> None:
        if self.output:
            self.output.is_truncated = True

    def output_backlog(self) -> asyncio.Future[None] | None:
        return self.output.backlog() if self.output else None

    async def result_in_session(self, call_id: str, turn: int) -> StoredText:
        return await result_in_session(self._runtime, self._request, call_id, turn)

    def adopt_spool(self, spooled: Summarized) -> None:
        self._spooled = spooled

    def report_new_state(self) -> None:
        self._has_new_state = True

    def report_abandoned(self) -> None:
        self._is_abandoned = True

    def take_reports(self) -> list[Report]:
        return self._reports.take(last=self.outcome is not None) if self._reports else []

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        task = asyncio.current_task()
        assert task
        undo = self.canceller.on_cancel(task.cancel)
        try:
            yield
        finally:
            undo()

    @contextmanager
    def timeout_paused(self) -> Iterator[None]:
        self._pauses += 1
        if self._pauses == 1 and not self._ended:
            self._stop_clock()
        try:
            yield
        finally:
            self._pauses -= 1
            if not (self._pauses or self._ended):
                self._start_clock()

    @contextmanager
    def finishing(self) -> Iterator[None]:
        """Hold the clock and any stop. They go on afterwards, for the sake of the hooks."""
        self._finishing += 1
        self._cancel_timer()
        try:
            with self.timeout_paused():
                yield
        finally:
            self._finishing -= 1
            if not (self._finishing or self._ended):
                if self._stopped_by:
                    self._set_timer(self._runtime.kill_grace, self._force)
                while self._deferred_stops:
                    self._runtime.loop.call_soon(self._deferred_stops.popitem()[1])

    async def convert_output(self, size: int, job: Callable[[], _T]) -> _T:
        return job() if size <= MAX_BYTES_ON_LOOP else await self._off_loop(job)

    def stop(self, cause: Stop, reason: str, grace: float = math.inf) -> None:
        """Ask; after `kill_grace`, force; and if that fails too, answer without the tool."""
        if self._ended:
            return
        if self._finishing:
            self._deferred_stops[cause] = partial(self.stop, cause, reason, grace)
        elif self._stopped_by is None:
            self._stopped_by = cause
            self._set_timer(min(grace, self._runtime.kill_grace), self._force)
            self.canceller.cancel(reason)
        elif grace < self._runtime.kill_grace:
            self._runtime.loop.call_later(grace, self.task.cancel)

    @property
    def _scrubber(self) -> Scrubber:
        """It is not kept, because the executor may get a new token while the attempt runs."""
        return scrubber_of_secrets(self.values_to_mask) if self.secrets else self._keyring.scrubber

    def _new_reports(self) -> ProgressReports:
        runtime = self._runtime
        return ProgressReports(runtime.loop, runtime.world, self._on_change, self._scrubber)

    def _new_output(self) -> LiveOutput:
        loop, limit = self._runtime.loop, self._runtime.limits.max_output_bytes
        policy, screen = self._permit.guards.policy, None
        if policy.may_withhold(self._request):
            screen = Screen(partial(policy.allows_live_output, self._request))
        return LiveOutput(loop, self._on_change, self.scope, self._scrubber, limit, screen)

    async def _off_loop(self, job: Callable[[], _T]) -> _T:
        with self.finishing():
            return await run_on_thread(self.scope, job)

    async def _run(self, invocation: Invocation) -> None:
        request, scrubber, may_quote = self._request, self._scrubber, True
        try:
            if request.is_masked:
                scrubber = scrubber_of_redacted(
                    [*self.values_to_mask], await self._redacted_inputs()
                )
                may_quote = not (redacts_output(request) or request.options.carried.pointers)
            if len(request.input_json) > _MAX_INPUT_TO_START_AT_ONCE:
                await self._wait_for_time_to_decode()
            name = self._permit.tool.spec.name
            current_call.set(CurrentCall(request.key, name, scrubber, may_quote))
            self._start_clock()
            result = await invocation.run()
        except BaseException as error:
            why = self._log_fault("run the tool", error)
            failure = ToolResult.failure(why, kind=ErrorKind.UNHANDLED_ERROR)
            result = replace(failure, effect=invocation.effect)
        self._conclude(result)

    async def _redacted_inputs(self) -> Found:
        """A batch's attempts all start in one turn of the loop, so even modest inputs add up."""
        if self._request.size <= _MAX_INPUT_TO_READ_ON_THE_LOOP:
            return redacted_inputs(self._request)
        values = await self._off_loop(partial(redacted_inputs, self._request))
        await asyncio.sleep(0)  # A stop that came meanwhile takes effect before the tool starts.
        return values

    async def _wait_for_time_to_decode(self) -> None:
        """An executor decodes the input on the loop, and a batch's attempts start together."""
        with self.finishing():
            await self._runtime.pacer.wait_if_crowded(self.scope)
            is_stopped = bool(self._deferred_stops)
        if is_stopped:
            await asyncio.sleep(0)  # The stop takes effect before the tool starts.

    def _start_clock(self) -> None:
        self._running_since = self._monotonic()
        if self._stopped_by is None:
            self._set_timer(self._timeout - self._spent, self._time_out)

    def _stop_clock(self) -> None:
        if self._running_since is not None:
            self._spent += self._monotonic() - self._running_since
            self._running_since = None
        if self._stopped_by is None:  # After a stop, the timer is the one that forces it.
            self._cancel_timer()

    def _time_out(self) -> None:
        self.stop(Stop.TIMEOUT, "the call timed out")

    def _force(self) -> None:
        self.task.cancel()
        self._set_timer(_ABANDON_AFTER, self._abandon)

    def _abandon(self) -> None:
        _log.warning(
            "the tool for %s ignores the request to stop, and is still running", self._request.key
        )
        self._is_abandoned = True
        self._conclude(STOPPED)

    def _conclude(self, result: ToolResult) -> None:
        if self._ended:
            return
        self._ended = True
        self._stop_clock()
        self._cancel_timer()
        try:
            result = replace(result, duration=round(self._spent, 6))
            if self._stopped_by is Stop.TIMEOUT:
                message = f"The tool ran past its timeout of {self._timeout:g} s."
                result = overrule(result, ErrorKind.TIMEOUT, message)
            self._take_output(result)
        except BaseException as error:
            self._lose_output(result, error)

    def _take_output(self, result: ToolResult) -> None:
        # The tool's context may outlive the call, and must not keep its files in memory or on disk.
        files = take_files(self._artifacts) if self._artifacts else ()
        spooled, self._spooled = self._spooled, None
        if spooled:
            self._publish(result, spooled)
        elif not (files or self.values_to_mask) and size_of(result) <= MAX_BYTES_IN_MEMORY:
            self._publish(result, ())
        elif size_of(result, files) <= MAX_BYTES_ON_LOOP:
            self._publish(*self._prepare(result, files))
        else:
            self._preparing = self._runtime.loop.create_task(self._prepare_off_loop(result, files))

    async def _prepare_off_loop(self, result: ToolResult, files: tuple[File, ...]) -> None:
        try:
            self._publish(*await self._off_loop(partial(self._prepare, result, files)))
        except BaseException as error:
            self._lose_output(result, error)

    def _prepare(
        self, result: ToolResult, files: tuple[File, ...]
    ) -> tuple[ToolResult, tuple[Blob, ...]]:
        limits = output_limits(self._runtime.limits)
        result, files = checked_files(result, files, self.idempotency_key, limits.max_output_bytes)
        result, files = self._scrubber.output(result, files)
        if size_of(result, files) <= MAX_BYTES_IN_MEMORY:
            return result, files
        result, spool = write_spool(result, files, limits)
        if not self._permit.reads_the_output:
            result = without_output(result)
        return result, spool.blobs() if spool else ()

    def _lose_output(self, result: ToolResult, error: BaseException) -> None:
        """End with the tool's effect, and with its own error if that can still be scrubbed."""
        why = self._log_fault("take the tool's output", error)
        try:
            self._publish(output_lost(result, why), ())
        except Exception:
            kind = result.error.kind if result.error else ErrorKind.OUTPUT_ERROR
            failure = ToolResult.failure(why, kind=kind)
            self._set_outcome(replace(failure, effect=result.effect, duration=result.duration), ())

    def _log_fault(self, action: str, error: BaseException) -> str:
        """Log a bug of ours or a lack of memory. Its message is left out: it may quote a secret."""
        why = f"The server could not {action}: {type(error).__name__}."
        _log.error("%s: %s\n%s", self._request.key, why, "".join(format_tb(error.__traceback__)))
        return why

    def _publish(self, result: ToolResult, files: tuple[Blob, ...]) -> None:
        if result.error and self.values_to_mask:
            message = self._scrubber.text(result.error.message)
            result = replace(result, error=replace(result.error, message=message))
        self._set_outcome(result, files)

    def _set_outcome(self, result: ToolResult, files: tuple[Blob, ...]) -> None:
        self.outcome = self.outcome or AttemptOutcome(
            result=result,
            files=files,
            stopped_by=self._stopped_by,
            is_abandoned=self._is_abandoned,
            has_new_state=self._has_new_state,
            time_left=max(self.time_left, 0.0),
        )
        self._on_change()

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _set_timer(self, delay: float, action: Callable[[], None]) -> None:
        self._cancel_timer()
        self._timer = self._runtime.loop.call_later(delay, action)

"""Runs the hooks and the executor, and makes one well-formed, truthful result of what they do."""

import asyncio
import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from traceback import format_exception

from msgspec.structs import replace

from toolkernel import Effect, ErrorKind, ToolCall, ToolError, ToolResult
from toolkernel_server.calls.outcomes import NEVER_RAN
from toolkernel_server.catalog.tools import Tool
from toolkernel_server.executors.host import ForeignError
from toolkernel_server.executors.protocol import AttemptContext, Hook
from toolkernel_server.kernel.observer import current_call
from toolkernel_server.redaction.scrubbing import MASK_EVERYTHING, NOTHING_TO_SCRUB
from toolkernel_server.results.checking import checked, reports_success, unchecked_size
from toolkernel_server.results.outputs import MAX_BYTES_ON_LOOP

_log = logging.getLogger("toolkernel")

_FRAME = re.compile(r'^[ |]*File "[^"\n]*", line \d+, in \S+$', re.MULTILINE)

STOPPED = ToolResult.failure("The tool was stopped.", kind=ErrorKind.CANCELLED)


class Invocation:
    __slots__ = ("_call", "_context", "_executing", "_hooks", "_own_result", "_tool")

    def __init__(
        self,
        tool: Tool,
        hooks: Sequence[Hook],
        call: ToolCall,
        context: AttemptContext,
        is_reattaching: bool,
    ) -> None:
        self._tool = tool
        self._hooks = hooks
        self._call = call
        self._context = context
        # This says what the tool did, whatever a hook makes of it.
        self._own_result = STOPPED if is_reattaching else NEVER_RAN
        self._executing: asyncio.Task[object] | None = None
        """A hook is running the tool in this task."""

    @property
    def effect(self) -> Effect:
        """What the tool has done so far."""
        return self._own_result.effect

    async def run(self) -> ToolResult:
        """Return the result. An exception in a hook or the tool becomes a failure."""
        try:
            result = await (self._through_hooks(0) if self._hooks else self._execute())
        except BaseException as error:
            result = self._failure(error, "A hook" if self._hooks else "The tool")
        finally:
            if self._executing:  # A hook ran `proceed` in a task, and did not wait for it.
                self._context.canceller.cancel("a hook answered first")
                self._executing.cancel()
            while self._executing:
                with suppress(asyncio.CancelledError):  # A forced stop does not end the tool.
                    await asyncio.wait([self._executing])
        own = self._own_result
        if result is own:
            return result
        if result.error and result.error.retryable and not self._safe_to_repeat():
            result = replace(result, error=replace(result.error, retryable=False))
        return replace(result, effect=own.effect)

    async def _through_hooks(self, position: int) -> ToolResult:
        if position == len(self._hooks):
            return await self._execute()
        used = False

        async def proceed() -> ToolResult:
            nonlocal used
            if used:
                raise RuntimeError("proceed() can be called once; retries are the kernel's work")
            used = True
            return await self._through_hooks(position + 1)

        try:
            result = await self._hooks[position](self._call, self._context, proceed)
        finally:
            used = True
        if result is self._own_result:
            return result
        own_ids = {media.artifact.id for media in self._own_result.media}
        job = partial(checked, result, own_ids, "hook")
        return await self._context.attempt.convert_output(unchecked_size(result), job)

    async def _execute(self) -> ToolResult:
        if self._context.canceller.cancelled and self._own_result is NEVER_RAN:
            return NEVER_RAN
        self._own_result = STOPPED
        self._executing = asyncio.current_task() if self._hooks else None
        try:
            result = await self._tool.source.executor.execute(self._call, self._context)
            if (size := unchecked_size(result)) <= MAX_BYTES_ON_LOOP:
                result = checked(result)
            else:
                if reports_success(result):  # That stays true if the check is interrupted.
                    self._own_result = replace(STOPPED, effect=Effect.APPLIED)
                result = await self._context.attempt.convert_output(size, partial(checked, result))
        except BaseException as error:
            if isinstance(error, asyncio.CancelledError) and self._hooks:
                raise  # It may be a hook's own timeout.
            result = replace(self._failure(error, "The tool"), effect=self._own_result.effect)
        finally:
            self._executing = None
        self._own_result = result
        return result

    def _safe_to_repeat(self) -> bool:
        own = self._own_result
        said_so = own.error is not None and own.error.retryable
        return said_so or own.effect is Effect.NONE or self._tool.spec.idempotent

    def _failure(self, error: BaseException, who: str) -> ToolResult:
        if isinstance(error, ToolError):
            return ToolResult.failure(str(error), retryable=error.retryable)
        name = error.class_name if isinstance(error, ForeignError) else type(error).__name__
        if name == "CancelledError" and self._context.canceller.cancelled:
            return STOPPED
        trace = (
            error.traceback if isinstance(error, ForeignError) else "".join(format_exception(error))
        )
        if current := current_call.get():
            place = f"{current.tool_name} raised {name} in {current.key}"
            scrubber = current.scrubber
            if scrubber is MASK_EVERYTHING or not current.may_quote_errors:
                trace, scrubber = "\n".join(_FRAME.findall(trace)), NOTHING_TO_SCRUB
            _log.error("%s\n%s", place, scrubber.text(trace).rstrip())
        detail = f": {error}" if self._tool.settings.expose_errors else "."
        return ToolResult.failure(f"{who} raised {name}{detail}", kind=ErrorKind.UNHANDLED_ERROR)

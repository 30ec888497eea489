"""Runs the hooks and the executor, and makes one well-formed, truthful result of what they do."""

import asyncio
import logging
from collections.abc import Sequence
from traceback import format_exception

import msgspec
from msgspec.structs import replace

from toolkernel import Effect, ErrorKind, ExecutionContext, ToolCall, ToolError, ToolResult
from toolkernel._results import MAX_ERROR_BYTES
from toolkernel._text import capped
from toolkernel_server.executors.host import ForeignError
from toolkernel_server.executors.protocol import Hook
from toolkernel_server.kernel.catalog import Tool
from toolkernel_server.kernel.observer import call_in_hand
from toolkernel_server.model.states import NEVER_RAN

_log = logging.getLogger("toolkernel")

STOPPED = ToolResult.failure("The tool was stopped.", kind=ErrorKind.CANCELLED)

_pack = msgspec.msgpack.Encoder().encode
_unpack_result = msgspec.msgpack.Decoder(ToolResult).decode
_skim_json = msgspec.json.Decoder(msgspec.Raw).decode


class Invocation:
    __slots__ = ("_call", "_context", "_executing", "_hooks", "_own_result", "_tool")

    def __init__(
        self,
        tool: Tool,
        hooks: Sequence[Hook],
        call: ToolCall,
        context: ExecutionContext,
        is_reattaching: bool,
    ) -> None:
        self._tool = tool
        self._hooks = hooks
        self._call = call
        self._context = context
        # What the tool did, whatever a hook makes of it.
        self._own_result = STOPPED if is_reattaching else NEVER_RAN
        self._executing: asyncio.Task[object] | None = None

    async def run(self) -> ToolResult:
        """Never raises."""
        try:
            result = await (self._through_hooks(0) if self._hooks else self._execute())
        except BaseException as error:
            result = self._failure(error, "A hook" if self._hooks else "The tool")
        if self._executing:  # A hook ran `proceed` in a task, and did not wait for it.
            self._context.canceller.cancel("a hook answered first")
            self._executing.cancel()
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
            return _checked(await self._hooks[position](self._call, self._context, proceed))
        finally:
            used = True

    async def _execute(self) -> ToolResult:
        if self._context.canceller.cancelled and self._own_result is NEVER_RAN:
            return NEVER_RAN
        self._own_result = STOPPED
        self._executing = asyncio.current_task()
        try:
            result = _checked(await self._tool.executor.execute(self._call, self._context))
        except BaseException as error:
            if isinstance(error, asyncio.CancelledError) and self._hooks:
                raise  # It may be a hook's own timeout.
            result = self._failure(error, "The tool")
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
        if hand := call_in_hand.get():
            place = f"{hand.tool_name} raised {name} in {hand.key}"
            _log.error("%s\n%s", place, hand.scrubber.text(trace).rstrip())
        detail = f": {error}" if self._tool.settings.expose_errors else "."
        return ToolResult.failure(f"{who} raised {name}{detail}", kind=ErrorKind.UNHANDLED_ERROR)


def _checked(result: object) -> ToolResult:
    """A result may be built by hand. One that the store cannot hold would block every commit."""
    if not isinstance(result, ToolResult):
        raise TypeError(f"expected a ToolResult, and got {type(result).__name__}")
    result = _unpack_result(_pack(result))
    if result.output_json:
        _skim_json(result.output_json)
    if result.is_success != (result.error is None):
        raise ValueError("a ToolResult has an error unless it is a success")
    if result.error and len(result.error.message) > MAX_ERROR_BYTES // 4:
        message = capped(result.error.message, MAX_ERROR_BYTES)
        result = replace(result, error=replace(result.error, message=message))
    return result

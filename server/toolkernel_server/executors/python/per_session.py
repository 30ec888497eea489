"""Runs calls in workers that belong to one workspace or one session."""

import asyncio
import errno
import logging
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack
from typing import Any

from toolkernel import ErrorKind, ToolCall, ToolResult
from toolkernel_server.executors.dedicated import DedicatedOptions, DedicatedProcesses, Owner
from toolkernel_server.executors.host import ForeignError
from toolkernel_server.executors.protocol import AttemptContext
from toolkernel_server.executors.python.handle import Worker, WorkerStartError

_log = logging.getLogger("toolkernel")


class OwnWorkers(DedicatedProcesses[Worker]):
    def __init__(
        self,
        start: Callable[[Owner], Coroutine[Any, Any, Worker]],
        options: DedicatedOptions,
        limit: int,
    ) -> None:
        super().__init__(start, options, limit, are_concurrent=False)
        self.fault: str | None = None
        """This says why the latest worker could not start, if it could not."""

    async def run(self, call: ToolCall, context: AttemptContext) -> ToolResult:
        async with AsyncExitStack() as stack:
            try:
                with context.attempt.interruptible():
                    worker = await stack.enter_async_context(self.use(context))
            except (WorkerStartError, OSError) as error:
                self.fault = f"a worker could not start: {error}"
                _log.error("%s", self.fault)
                return _unavailable("No worker could start; the server's log says why.")
            except asyncio.CancelledError:
                if not context.canceller.cancelled:
                    raise
                return _unavailable("The call was stopped before its worker was ready.")
            self.fault = None
            try:
                return await worker.run(call, context)
            except ForeignError as error:
                if not (limit := self._limit_behind(error)):
                    raise
                message = f"The tool raised {error.class_name} in its sandbox, whose {limit}."
                return ToolResult.failure(message, kind=ErrorKind.UNHANDLED_ERROR)

    def _limit_behind(self, error: ForeignError) -> str | None:
        sandbox = self._options.sandbox
        if sandbox and error.class_name == "MemoryError":
            return f"memory_bytes is {sandbox.memory_bytes:,}"
        if sandbox and str(error).startswith(f"[Errno {errno.EFBIG}]"):
            return f"max_file_bytes is {sandbox.max_file_bytes:,}"
        return None


def _unavailable(message: str) -> ToolResult:
    return ToolResult.failure(message, kind=ErrorKind.UNAVAILABLE)

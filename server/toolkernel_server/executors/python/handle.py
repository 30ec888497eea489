"""The server's end of one worker process."""

import asyncio
import logging
import math
import os
import socket
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self

import msgspec

from toolkernel import ErrorKind, ToolCall, ToolResult
from toolkernel._shared.artifacts import adopt_files
from toolkernel_server.executors.host import ForeignError
from toolkernel_server.executors.protocol import AttemptContext
from toolkernel_server.executors.python import messages
from toolkernel_server.executors.spool import Spool
from toolkernel_server.processes.framing import HEADER, frame
from toolkernel_server.processes.spawner import Child, Start, calling_main, start_python
from toolkernel_server.results.checking import output_lost
from toolkernel_server.results.outputs import OutputLimits
from toolkernel_server.units import MIB

_log = logging.getLogger("toolkernel")

_TOOL_WORKER = "toolkernel_server.executors.python.worker"
_SANDBOXED = str(Path(__file__).with_name("sandboxed.py"))
_MAX_CODE_BYTES = 64 * MIB
_EXIT_GRACE = 1.0
_START_TIMEOUT = 120

Answer = messages.Ready | messages.Returned | None


class WorkerStartError(Exception):
    pass


class WorkerDiedError(WorkerStartError):
    """It exited or hung, and could not say why."""


class Worker(asyncio.Protocol):
    """A sandboxed worker may have been taken over by a model's code, so it is not believed.

    It must send each output whole, for the server to check, and not as a summary and a spool.
    """

    def __init__(
        self, child: Child, side: socket.socket, limits: OutputLimits, is_sandboxed: bool
    ) -> None:
        self._is_sandboxed = is_sandboxed
        # A result can have an output, a content and files, and each has that limit.
        self._max_message_bytes = (
            3 * limits.max_output_bytes + _MAX_CODE_BYTES if is_sandboxed else math.inf
        )
        self.child = child
        self.usable = True
        self.ready = messages.Ready()
        self._side = side
        self._writable = asyncio.Event()
        self._writable.set()
        self._transport: asyncio.Transport | None = None
        self._buffer = bytearray()
        self._answer: asyncio.Future[Answer] | None = None
        self._context: AttemptContext | None = None
        child.gone.add_done_callback(self._clean_up)

    @classmethod
    async def start(
        cls,
        start: Start,
        load: messages.Load,
        env: Mapping[str, str],
        module: str = _TOOL_WORKER,
        *,
        is_sandboxed: bool = False,
    ) -> Self:
        """Return a worker that has imported its tools. Raises WorkerStartError or OSError."""
        program = ["-P", _SANDBOXED] if is_sandboxed else calling_main(module)
        child, (ours, our_side) = await start_python(start, program, env, sockets=2)
        our_side.setblocking(False)
        worker = cls(child, our_side, load.limits, is_sandboxed)
        try:
            await asyncio.get_running_loop().create_unix_connection(lambda: worker, sock=ours)
            ready = await asyncio.wait_for(worker.ask(load), _START_TIMEOUT)
            if not isinstance(ready, messages.Ready):
                await child.wait()
                raise WorkerDiedError(f"it {child.describe_exit()}")
            if ready.error:
                raise WorkerStartError(ready.error)
            worker.ready = ready
        except BaseException as error:
            worker.kill()
            if isinstance(error, TimeoutError):
                raise WorkerDiedError(f"it was not ready in {_START_TIMEOUT} s") from None
            raise
        return worker

    async def run(self, call: ToolCall, context: AttemptContext) -> ToolResult:
        """Run a call. If the worker is not `usable` afterwards, it is gone. Raises ForeignError."""
        request = messages.RunTool(
            call.tool_name,
            call.input_json,
            context.detached(),
            context.idempotency_key,
            context.attempt_key,
            context.secrets,
            context.trace_headers,
            self._is_sandboxed or context.attempt.needs_whole_output,
            () if self._is_sandboxed else context.attempt.values_to_mask,
        )
        canceller = context.canceller
        answered = self.ask(request, context)
        undo = canceller.on_cancel(lambda: self._request_stop(canceller.reason or ""))
        answer = None
        try:
            answer = await answered
            if isinstance(answer, messages.Returned):
                return self.unpack(answer, context)
        finally:
            undo()
            if not (isinstance(answer, messages.Returned) and self.usable):
                await self.stop()
        message = f"The tool's process {self.child.describe_exit()}."
        return ToolResult.failure(message, kind=ErrorKind.WORKER_LOST)

    def ask(
        self,
        request: messages.Load | messages.RunTool | messages.Exited,
        context: AttemptContext | None = None,
    ) -> asyncio.Future[Answer]:
        """Send a request. The future gives the answer, or None if the worker dies first."""
        self._answer = answer = asyncio.get_running_loop().create_future()
        self._context = context
        if self.usable and self._transport:
            self._transport.write(frame(request))
        else:
            self._give(None)
        return answer

    async def send(self, message: messages.Written) -> None:
        """Return once the worker has read enough for more to be sent, or has died."""
        if self.usable and self._transport:
            self._transport.write(frame(message))
            await self._writable.wait()

    def unpack(self, answer: messages.Returned, context: AttemptContext) -> ToolResult:
        """Give the attempt its files, and return its result. Raises ForeignError."""
        result = answer.result
        if answer.files:
            adopt_files(context.artifacts, answer.files)
        if answer.summary and not self._is_sandboxed:
            _, descriptors, _, _ = socket.recv_fds(self._side, 1, 1)
            if descriptors:
                os.set_inheritable(descriptors[0], False)
                context.attempt.adopt_spool(Spool(descriptors[0], answer.summary).blobs())
            else:
                result = output_lost(
                    result, "The server has too many open files to take its output."
                )
        if raised := answer.raised:
            raise ForeignError(raised.class_name, raised.message, raised.traceback)
        return result

    async def stop(self) -> None:
        self.kill()
        await self.child.wait()

    def _request_stop(self, reason: str) -> None:
        self.usable = False
        with suppress(OSError):  # The worker has died.
            self._side.send(f"{reason}\n".encode())
        self.child.terminate()

    def kill(self) -> None:
        self.usable = False
        self.child.kill()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport  # type: ignore[assignment]

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def data_received(self, data: bytes) -> None:
        buffer, start = self._buffer, HEADER.size
        buffer += data
        while len(buffer) >= start:
            end = start + HEADER.unpack_from(buffer)[0]
            if end > self._max_message_bytes:
                self._kill_for("a message that is far past max_output_bytes")
                return
            if len(buffer) < end:
                return
            try:
                with memoryview(buffer)[start:end] as body:
                    message = messages.decode_from_worker(body)
            except msgspec.DecodeError as error:  # A tool may have written to the wrong descriptor.
                self._kill_for(f"a message that cannot be read: {error}")
                return
            del buffer[:end]
            self._receive(message)

    def connection_lost(self, exc: Exception | None) -> None:
        if self._is_sandboxed and self.usable:
            # To kill bwrap before it has passed on the exit code would hide why the worker died.
            self.usable = False
            asyncio.get_running_loop().call_later(_EXIT_GRACE, self.kill)
            self.child.gone.add_done_callback(lambda _: self._give(None))
        else:
            self.kill()
            self._give(None)
        self._writable.set()

    def _receive(self, message: messages.FromWorker) -> None:
        if not isinstance(message, messages.Progress | messages.Output):
            self._give(message)
        elif self._context and isinstance(message, messages.Progress):
            self._context.progress(message.message, message.fraction)
        elif self._context and isinstance(message, messages.Output):
            attempt = self._context.attempt
            attempt.write_output(message.stream, bytes(message.data))
            backlog = attempt.output_backlog()
            if backlog and self.usable and self._transport and self._transport.is_reading():
                self._transport.pause_reading()
                backlog.add_done_callback(self._resume_reading)

    def _resume_reading(self, _: object = None) -> None:
        if self._transport and not self._transport.is_closing():
            self._transport.resume_reading()

    def _kill_for(self, cause: str) -> None:
        _log.error("a worker is killed for %s", cause)
        self.kill()
        if self._transport:
            self._transport.abort()

    def _clean_up(self, gone: asyncio.Future[int]) -> None:
        self.usable = False
        self._resume_reading()
        # A fork that left the group may hold the socket open, so its end cannot be waited for. The
        # delay lets an answer that was sent just before the exit arrive.
        gone.get_loop().call_later(0.1, self._disconnect)

    def _disconnect(self) -> None:
        if self._transport and not self._transport.is_closing():
            self._transport.abort()
        # A call that has just been given its answer takes its spool from this socket first.
        asyncio.get_running_loop().call_soon(self._side.close)

    def _give(self, answer: Answer) -> None:
        self._context = None
        waiting, self._answer = self._answer, None
        if waiting and not waiting.done():
            waiting.set_result(answer)

"""The server's end of one worker process."""

import asyncio
import logging
import os
import socket
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Self

import msgspec

from toolkernel import ExecutionContext, ToolResult
from toolkernel._shared.artifacts import adopt_files
from toolkernel_server.executors.host import ForeignError, attempt_of
from toolkernel_server.executors.python import messages
from toolkernel_server.executors.spawner import Child, Spawner, describe_exit
from toolkernel_server.executors.spool import Spool
from toolkernel_server.results.checking import output_lost

_log = logging.getLogger("toolkernel")

# The worker's environment is minimal, so it is told where the server finds its modules. It
# collects no garbage until its own are imported.
_BOOTSTRAP = (
    "import gc, sys; gc.disable(); sys.path[:] = sys.argv[3:]; "
    "from {module} import main; "
    "main(int(sys.argv[1]), int(sys.argv[2]))"
)
_TOOL_WORKER = "toolkernel_server.executors.python.worker"
_STDERR = 2
_START_TIMEOUT = 120

Answer = messages.Ready | messages.Returned | None


class WorkerStartError(Exception):
    pass


class WorkerDiedError(WorkerStartError):
    """It exited or hung, and could not say why."""


class Worker(asyncio.Protocol):
    def __init__(self, child: Child, side: socket.socket) -> None:
        self.child = child
        self.usable = True
        self.ready = messages.Ready()
        self._side = side
        self._writable = asyncio.Event()
        self._writable.set()
        self._transport: asyncio.WriteTransport | None = None
        self._buffer = bytearray()
        self._answer: asyncio.Future[Answer] | None = None
        self._on_progress: Callable[[str, float | None], None] | None = None
        child.gone.add_done_callback(self._clean_up)

    @classmethod
    async def start(
        cls,
        spawner: Spawner,
        load: messages.Load,
        env: Mapping[str, str],
        module: str = _TOOL_WORKER,
    ) -> Self:
        """Return a worker that has imported its tools. Raises WorkerStartError or OSError."""
        ours, theirs = socket.socketpair()
        our_side, their_side = socket.socketpair()
        our_side.setblocking(False)
        try:
            fds = (theirs.fileno(), their_side.fileno())
            bootstrap = _BOOTSTRAP.format(module=module)
            argv = [sys.executable, "-u", "-c", bootstrap, *map(str, (*fds, *sys.path))]
            child = spawner.spawn(argv, env=env, stdout=_STDERR, pass_fds=fds)
        except OSError:
            ours.close()
            our_side.close()
            raise
        finally:
            theirs.close()
            their_side.close()
        worker = cls(child, our_side)
        try:
            await asyncio.get_running_loop().create_unix_connection(lambda: worker, sock=ours)
            ready = await asyncio.wait_for(worker.ask(load), _START_TIMEOUT)
            if not isinstance(ready, messages.Ready):
                raise WorkerDiedError(f"it {describe_exit(await child.wait())}")
            if ready.error:
                raise WorkerStartError(ready.error)
            worker.ready = ready
        except BaseException as error:
            worker.kill()
            if isinstance(error, TimeoutError):
                raise WorkerDiedError(f"it was not ready in {_START_TIMEOUT} s") from None
            raise
        return worker

    def ask(
        self,
        request: messages.Load | messages.RunTool | messages.Exited,
        on_progress: Callable[[str, float | None], None] | None = None,
    ) -> asyncio.Future[Answer]:
        """Send a request. The future gives the answer, or None if the worker dies first."""
        self._answer = answer = asyncio.get_running_loop().create_future()
        self._on_progress = on_progress
        if self.usable and self._transport:
            self._transport.write(messages.frame(request))
        else:
            self._give(None)
        return answer

    async def send(self, message: messages.Written) -> None:
        """Return once the worker has read enough for more to be sent, or has died."""
        if self.usable and self._transport:
            self._transport.write(messages.frame(message))
            await self._writable.wait()

    def unpack(self, answer: messages.Returned, context: ExecutionContext) -> ToolResult:
        """Give the attempt its files, and return its result. Raises ForeignError."""
        result = answer.result
        adopt_files(context.artifacts, answer.files)
        if answer.summary:
            _, descriptors, _, _ = socket.recv_fds(self._side, 1, 1)
            if descriptors:
                os.set_inheritable(descriptors[0], False)
                attempt_of(context).spooled = Spool(descriptors[0], answer.summary).blobs()
            else:
                result = output_lost(
                    result, "The server has too many open files to take its output."
                )
        if raised := answer.raised:
            raise ForeignError(raised.class_name, raised.message, raised.traceback)
        return result

    def request_stop(self, reason: str) -> None:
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
        buffer, start = self._buffer, messages.HEADER.size
        buffer += data
        while len(buffer) >= start:
            end = start + messages.HEADER.unpack_from(buffer)[0]
            if len(buffer) < end:
                return
            try:
                with memoryview(buffer)[start:end] as body:
                    message = messages.decode_from_worker(body)
            except msgspec.DecodeError as error:  # A tool may have written to the wrong descriptor.
                _log.error("a worker is killed for a message that cannot be read: %s", error)
                self.kill()
                return
            del buffer[:end]
            if not isinstance(message, messages.Progress):
                self._give(message)
            elif self._on_progress:
                self._on_progress(message.message, message.fraction)

    def connection_lost(self, exc: Exception | None) -> None:
        self.kill()
        self._give(None)
        self._writable.set()

    def _clean_up(self, gone: asyncio.Future[int]) -> None:
        self.usable = False
        # A fork that left the group may hold the socket open, so its end cannot be waited for. The
        # delay lets an answer that was sent just before the exit arrive.
        gone.get_loop().call_later(0.1, self._disconnect)

    def _disconnect(self) -> None:
        if self._transport and not self._transport.is_closing():
            self._transport.abort()
        # A call that has just been given its answer takes its spool from this socket first.
        asyncio.get_running_loop().call_soon(self._side.close)

    def _give(self, answer: Answer) -> None:
        self._on_progress = None
        waiting, self._answer = self._answer, None
        if waiting and not waiting.done():
            waiting.set_result(answer)

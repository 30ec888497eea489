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

from toolkernel_server.executors.python import messages
from toolkernel_server.executors.spawner import Child, Spawner, describe_exit

_log = logging.getLogger("toolkernel")

# The worker's environment is minimal, so it is told where the server finds its modules. It
# collects no garbage until its own are imported.
_BOOTSTRAP = (
    "import gc, sys; gc.disable(); sys.path[:] = sys.argv[3:]; "
    "from toolkernel_server.executors.python.worker import main; "
    "main(int(sys.argv[1]), int(sys.argv[2]))"
)
_STDERR = 2
_START_TIMEOUT = 120

Answer = messages.Ready | messages.Returned | messages.Raised | None


class WorkerStartError(Exception):
    pass


class Worker(asyncio.Protocol):
    def __init__(self, child: Child, stop_pipe: int) -> None:
        self.child = child
        self.usable = True
        self._stop_pipe = stop_pipe
        self._transport: asyncio.WriteTransport | None = None
        self._buffer = bytearray()
        self._answer: asyncio.Future[Answer] | None = None
        self._on_progress: Callable[[str, float | None], None] | None = None
        child.gone.add_done_callback(self._clean_up)

    @classmethod
    async def start(cls, spawner: Spawner, load: messages.Load, env: Mapping[str, str]) -> Self:
        """Return a worker that has imported its tools. Raises WorkerStartError or OSError."""
        ours, theirs = socket.socketpair()
        stop_reader, stop_writer = os.pipe()
        try:
            fds = (theirs.fileno(), stop_reader)
            argv = [sys.executable, "-u", "-c", _BOOTSTRAP, *map(str, (*fds, *sys.path))]
            child = spawner.spawn(argv, env=env, stdout=_STDERR, pass_fds=fds)
        except OSError:
            ours.close()
            os.close(stop_writer)
            raise
        finally:
            theirs.close()
            os.close(stop_reader)
        worker = cls(child, stop_writer)
        try:
            await asyncio.get_running_loop().create_unix_connection(lambda: worker, sock=ours)
            ready = await asyncio.wait_for(worker.ask(load), _START_TIMEOUT)
            if not isinstance(ready, messages.Ready):
                raise WorkerStartError(f"it {describe_exit(await child.wait())}")
            if ready.error:
                raise WorkerStartError(ready.error)
        except BaseException as error:
            worker.kill()
            if isinstance(error, TimeoutError):
                raise WorkerStartError(f"it was not ready in {_START_TIMEOUT} s") from None
            raise
        return worker

    def ask(
        self,
        request: messages.Load | messages.Run,
        on_progress: Callable[[str, float | None], None] | None = None,
    ) -> asyncio.Future[Answer]:
        """The future gives None if the worker dies first."""
        self._answer = asyncio.get_running_loop().create_future()
        self._on_progress = on_progress
        if self.usable and self._transport:
            self._transport.write(messages.frame(request))
        else:
            self._answer.set_result(None)
        return self._answer

    def request_stop(self, reason: str) -> None:
        self.usable = False
        if self._stop_pipe >= 0:
            with suppress(BrokenPipeError):
                os.write(self._stop_pipe, f"{reason}\n".encode())
        self.child.terminate()

    def kill(self) -> None:
        self.usable = False
        self.child.kill()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport  # type: ignore[assignment]

    def data_received(self, data: bytes) -> None:
        buffer, start = self._buffer, messages.HEADER.size
        buffer += data
        while len(buffer) >= start:
            end = start + messages.HEADER.unpack_from(buffer)[0]
            if len(buffer) < end:
                return
            try:
                message = messages.decode_from_worker(buffer[start:end])
            except msgspec.DecodeError as error:  # Say, a tool wrote to the wrong descriptor.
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

    def _clean_up(self, gone: asyncio.Future[int]) -> None:
        self.usable = False
        os.close(self._stop_pipe)
        self._stop_pipe = -1
        # A fork that left the group may hold the socket open, so its end cannot be waited for. The
        # delay lets an answer that was sent just before the exit arrive.
        gone.get_loop().call_later(0.1, self._disconnect)

    def _disconnect(self) -> None:
        if self._transport and not self._transport.is_closing():
            self._transport.abort()

    def _give(self, answer: Answer) -> None:
        self._on_progress = None
        if self._answer and not self._answer.done():
            self._answer.set_result(answer)

"""The server's ends of a command's standard streams."""

import asyncio
import os
from collections.abc import Callable
from typing import IO

from toolkernel import OutputStream
from toolkernel_server.executors.protocol import RunningAttempt
from toolkernel_server.executors.python import messages
from toolkernel_server.processes.spawner import Child
from toolkernel_server.results.outputs import MAX_BYTES_IN_MEMORY
from toolkernel_server.units import MIB

_LONG_ESCAPES = bytes(set(range(32)) - set(b"\b\t\n\f\r"))


class Pipes:
    """Feeds a child's input and gathers its output, which it also passes on as live output.

    It never waits for end of file, which a process that left the group could withhold for ever.
    When its buffers are full it gives them to `pass_on`, and reads no more until that is done.
    It waits in the same way while the live output is ahead of the store.
    """

    def __init__(
        self,
        child: Child,
        attempt: RunningAttempt,
        stdin: bytes,
        max_bytes: int,
        pass_on: Callable[[messages.Written], asyncio.Task[None]],
    ) -> None:
        self._pass_on = pass_on
        self.overflowed = False
        self._child = child
        self._attempt = attempt
        self._unsent = memoryview(stdin + b"\n")
        self._size, self._max_bytes = 0, max_bytes
        self._loop = asyncio.get_running_loop()
        assert child.stdin and child.stdout and child.stderr
        self._input = child.stdin
        self._outputs = {child.stdout: bytearray(), child.stderr: bytearray()}
        for pipe in (self._input, *self._outputs):
            os.set_blocking(pipe.fileno(), False)
        self._loop.add_writer(self._input.fileno(), self._write)
        self._resume()

    def take(self) -> messages.Written:
        written = messages.Written(*self._outputs.values())
        self._outputs = {pipe: bytearray() for pipe in self._outputs}
        return written

    def close(self) -> None:
        _close(self._input, self._loop.remove_writer)
        for pipe in self._outputs:
            self._read(pipe)  # One read takes all that a pipe can hold.
            _close(pipe, self._loop.remove_reader)

    def _resume(self, _: object = None) -> None:
        for pipe in self._outputs:
            if not pipe.closed:
                self._loop.add_reader(pipe.fileno(), self._on_readable, pipe)

    def _on_readable(self, pipe: IO[bytes]) -> None:
        self._read(pipe)
        if not self.overflowed and sum(map(len, self._outputs.values())) > MAX_BYTES_IN_MEMORY:
            self._pause_until(self._pass_on(self.take()))
        elif backlog := self._attempt.output_backlog():
            self._pause_until(backlog)

    def _pause_until(self, done: asyncio.Future[None]) -> None:
        for pipe in self._outputs:
            if not pipe.closed:
                self._loop.remove_reader(pipe.fileno())
        done.add_done_callback(self._resume)

    def _write(self) -> None:
        try:
            self._unsent = self._unsent[os.write(self._input.fileno(), self._unsent) :]
        except BlockingIOError:
            return
        except BrokenPipeError:  # Most commands have no use for their input.
            self._unsent = self._unsent[:0]
        if not self._unsent:
            _close(self._input, self._loop.remove_writer)

    def _read(self, pipe: IO[bytes]) -> None:
        try:
            data = b"" if pipe.closed else os.read(pipe.fileno(), MIB)
        except BlockingIOError:
            return
        self._outputs[pipe] += data
        is_error = pipe is self._child.stderr
        self._attempt.write_output(OutputStream.STDERR if is_error else OutputStream.STDOUT, data)
        # The size is counted as JSON, where a control character takes six bytes.
        self._size += len(data) + 5 * (len(data) - len(data.translate(None, _LONG_ESCAPES)))
        if self._size > self._max_bytes:
            self.overflowed = True
            self._attempt.truncate_output()
            self._child.kill()
        if not data or self.overflowed:
            _close(pipe, self._loop.remove_reader)


def _close(pipe: IO[bytes], stop_watching: Callable[[int], object]) -> None:
    if not pipe.closed:
        stop_watching(pipe.fileno())
        pipe.close()

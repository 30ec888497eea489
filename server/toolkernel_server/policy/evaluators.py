"""A pool of processes for expressions, because the CEL runtime cannot limit or stop one.

A job holds one process, under a limit on its processor time and another on its memory. Only those
limits, or a crash that repeats in a new process, fail the job. Waiting for a process costs it
nothing, and if its process is lost in any other way it is done again, which is safe because jobs
have no effects.

Each of a pool's queues runs a few jobs at once, at most one of them for a scope, and scopes take
turns. Processes start on demand and end when idle. They keep the server's priority, because on a
busy machine a lower one would starve the quick jobs as well as the slow ones.
"""

import asyncio
import logging
import signal
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import TypeVar

import msgspec

from toolkernel import UnavailableError
from toolkernel._shared.backoff import backoff
from toolkernel_server.concurrency.gates import Gate
from toolkernel_server.policy import evaluator_process as wire
from toolkernel_server.policy.expressions import ExpressionError
from toolkernel_server.processes.framing import HEADER, encode, frame
from toolkernel_server.processes.spawner import Child, Spawner, calling_main, start_python
from toolkernel_server.units import KIB, MIB

_log = logging.getLogger("toolkernel")
_T = TypeVar("_T")

_MAX_SECONDS = 5.0
_MAX_MEMORY = 512 * MIB
_JOBS_PER_QUEUE = 4
_IDLE_TIMEOUT = 60.0
_PIECE_SIZE = 256 * KIB
_FIRST_RETRY_DELAY, _MAX_RETRY_DELAY = 0.05, 5.0
# Native code that cannot allocate, or that overflows its stack, ends in one of these.
_CRASHES = (-signal.SIGABRT, -signal.SIGSEGV, -signal.SIGBUS, -signal.SIGILL, -signal.SIGTRAP)

Pieces = AsyncGenerator[tuple[str, str | bytes], None]
"""A job's values by name. Pieces with the same name are joined."""


class LimitError(ExpressionError):
    """A job passed its limit on time or memory, or broke two processes in a row."""

    def __init__(self, message: str, step: int) -> None:
        super().__init__(message)
        self.step = step
        """The step that the job had reached, counted from 0."""


class _ProcessLostError(Exception):
    def __init__(self, cause: str, fault: LimitError | None) -> None:
        super().__init__(cause)
        self.fault = fault
        """The job's error if this happens twice, or None if the job cannot be the cause."""


async def _no_values() -> Pieces:
    nothing: tuple[tuple[str, bytes], ...] = ()
    for piece in nothing:
        yield piece


class Evaluators:
    def __init__(self, spawner: Spawner, module: str, *, memory_per_byte: int = 0) -> None:
        """Jobs go to that module's `handle`, and get more memory for each byte of their values."""
        self._spawner = spawner
        self._module = module
        self._memory_per_byte = memory_per_byte
        self._is_closed = False
        self._queues: dict[str, Gate] = defaultdict(lambda: Gate(_JOBS_PER_QUEUE, per_scope=1))
        self._idle: dict[_Process, asyncio.TimerHandle] = {}

    async def run(
        self,
        scope: str,
        job: object,
        decode: Callable[[msgspec.Raw], _T],
        values: Callable[[], Pieces] = _no_values,
        *,
        queue: str = "",
    ) -> _T:
        """Return the job's answer. Raises LimitError, and whatever `values` raises.

        `values` is called only when the job has a process, so a job that waits holds no data.
        """
        has_crashed, retries = False, 0
        async with self._queues[queue].slot(scope):
            while True:
                try:
                    encoded = await self._try(encode(job), values, is_retry=has_crashed)
                    return decode(encoded)
                except _ProcessLostError as lost:
                    if lost.fault and has_crashed:
                        raise lost.fault from None
                    has_crashed = lost.fault is not None
                    _log.warning("an evaluator was lost, so its job is done again: %s", lost)
                await asyncio.sleep(backoff(_FIRST_RETRY_DELAY, retries, _MAX_RETRY_DELAY))
                retries += 1

    def close(self) -> None:
        self._is_closed = True
        for process in list(self._idle):
            self._retire(process)

    async def _try(self, job: bytes, values: Callable[[], Pieces], is_retry: bool) -> msgspec.Raw:
        if self._idle and not is_retry:
            process, timer = self._idle.popitem()  # Reusing the latest lets spare ones expire.
            timer.cancel()
        else:
            process = await self._start()
        try:
            done = await process.do(job, values, self._memory_per_byte)
        except BaseException:  # This includes a cancel, since nothing else stops the job.
            process.kill()
            raise
        if done.has_grown or self._is_closed:
            process.kill()
        else:
            loop = asyncio.get_running_loop()
            self._idle[process] = loop.call_later(_IDLE_TIMEOUT, self._retire, process)
        return done.answer

    async def _start(self) -> "_Process":
        program = calling_main(wire.__name__, self._module)
        while not self._is_closed:
            try:
                child, [ours] = await start_python(self._spawner.start, program, {}, sockets=1)
                return _Process(child, *await asyncio.open_unix_connection(sock=ours))
            except OSError as error:
                _log.error("an evaluator could not start, so its job waits: %s", error)
                await asyncio.sleep(_MAX_RETRY_DELAY)
        raise UnavailableError("it is shutting down")

    def _retire(self, process: "_Process") -> None:
        self._idle.pop(process).cancel()
        process.kill()


class _Process:
    def __init__(
        self, child: Child, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._child = child
        self._reader = reader
        self._writer = writer

    def kill(self) -> None:
        self._child.kill()
        self._writer.transport.abort()

    async def do(self, job: bytes, values: Callable[[], Pieces], memory_per_byte: int) -> wire.Done:
        step, memory = 0, _MAX_MEMORY
        try:
            unsent = bytearray()
            async with aclosing(values()) as pieces:
                async for name, value in pieces:
                    for start in range(0, len(value), _PIECE_SIZE):
                        part = value[start : start + _PIECE_SIZE]
                        data = part.encode() if isinstance(part, str) else part
                        memory += memory_per_byte * len(data)
                        unsent += frame(wire.Piece(name, data))
                        if len(unsent) >= _PIECE_SIZE:
                            await self._send(unsent)
                            await asyncio.sleep(0)
                            unsent = bytearray()
            await self._send(unsent + frame(wire.Job(job, _MAX_SECONDS, memory)))
            while isinstance(reply := await self._receive(), wire.Reached):
                step = reply.step
        except (ConnectionError, asyncio.IncompleteReadError):
            reply = await self._child.wait()
        if isinstance(reply, wire.Done):
            return reply
        raise _failure(reply, step, memory)

    async def _send(self, data: bytearray) -> None:
        if self._writer.is_closing():  # uvloop would raise a RuntimeError.
            raise ConnectionResetError
        self._writer.write(data)
        await self._writer.drain()

    async def _receive(self) -> object:
        [size] = HEADER.unpack(await self._reader.readexactly(HEADER.size))
        return wire.decode_reply(await self._reader.readexactly(size))


def _failure(ending: object, step: int, memory: int) -> Exception:
    """Return the error for a job's last message or, if it had none, its process's exit code."""
    too_large = LimitError(f"it needed more than {memory // MIB:,} MiB of memory", step)
    if isinstance(ending, wire.OutOfMemory):
        return too_large
    if isinstance(ending, wire.Raised):
        cause = f"it made its evaluator raise {ending.class_name}"
        return _ProcessLostError(cause, LimitError(cause, step))
    if ending == -signal.SIGPROF:
        return LimitError(f"it took more than {_MAX_SECONDS:g} s of processor time", step)
    cause = f"it ended with the code {ending}"
    return _ProcessLostError(cause, too_large if ending in _CRASHES else None)

"""An evaluator process: it does one job at a time, under limits that the operating system enforces.

The server sends a job's values in named pieces, and then the job. The process answers with any
number of `Reached` messages and then one `Done`, `OutOfMemory` or `Raised`. A job that uses up its
processor time gets no answer, because SIGPROF ends the process, even in the middle of native code.
"""

import gc
import os
import resource
import signal
import socket
from collections import defaultdict
from collections.abc import Callable, Mapping
from importlib import import_module

import msgspec

from toolkernel_server.processes.framing import Message, encode, frame, read_frame

# A process that has grown by more than this is replaced, so that its memory is given back.
_MAX_GROWTH = 96 * 2**20

Values = Mapping[str, bytearray]
Handler = Callable[[bytes, Values, Callable[[int], None]], object]
"""Takes a job, its values, and a function to call as it reaches each step after the first."""


class Piece(Message):
    name: str
    data: bytes


class Job(Message):
    body: bytes
    seconds: float
    memory: int


class Reached(Message):
    step: int


class Done(Message):
    answer: msgspec.Raw
    has_grown: bool


class OutOfMemory(Message):
    pass


class Raised(Message):
    class_name: str
    """The message is left out, because it may quote a redacted value."""


decode_reply = msgspec.msgpack.Decoder(Reached | Done | OutOfMemory | Raised).decode
_decode_request = msgspec.msgpack.Decoder(Piece | Job).decode


def main(descriptor: int, module: str) -> None:
    """Serve jobs with that module's `handle`, until the server closes the socket."""
    handle: Handler = import_module(module).handle
    gc.freeze()
    gc.enable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # Both of these are inherited from whatever program the server is part of.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
    statm = os.open("/proc/self/statm", os.O_RDONLY)

    def size() -> int:
        return int(os.pread(statm, 32, 0).split()[0]) * resource.getpagesize()

    connection = socket.socket(fileno=descriptor)
    incoming, first_size = connection.makefile("rb"), size()
    size_at_rest = first_size
    values: dict[str, bytearray] = defaultdict(bytearray)
    while True:
        request = _decode_request(read_frame(incoming))
        if isinstance(request, Piece):
            values[request.name] += request.data
            continue
        try:
            # The limit is on top of what earlier jobs have left, so they cannot fail this one.
            answer = _within_limits(handle, request, values, size_at_rest, connection)
        except MemoryError:
            return connection.sendall(frame(OutOfMemory()))
        except Exception as error:
            return connection.sendall(frame(Raised(type(error).__name__)))
        values.clear()
        size_at_rest = size()
        connection.sendall(frame(Done(answer, size_at_rest > first_size + _MAX_GROWTH)))


def _within_limits(
    handle: Handler, job: Job, values: Values, base: int, connection: socket.socket
) -> msgspec.Raw:
    inherited = _, hard = resource.getrlimit(resource.RLIMIT_AS)
    limit = base + job.memory if hard == resource.RLIM_INFINITY else min(base + job.memory, hard)
    resource.setrlimit(resource.RLIMIT_AS, (limit, hard))
    signal.setitimer(signal.ITIMER_PROF, job.seconds)
    try:
        answer = handle(job.body, values, lambda step: connection.sendall(frame(Reached(step))))
        return msgspec.Raw(encode(answer))
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        resource.setrlimit(resource.RLIMIT_AS, inherited)

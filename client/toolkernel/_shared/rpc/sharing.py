"""Lets the calls that are ready at the same moment share one RPC, ExecuteEach.

The first call of a group gives the other tasks or threads one turn to join it. No timer is
involved, so a call that stays alone goes to Execute at once.

Sharing must change no answer. So only calls with the same credential share, and each carries its
own trace. Whenever the shared RPC is refused whole, as by a proxy, each of its calls is
sent alone and gets the answer that it would have had. So is a call that the server says it cannot
take, because the transport looks for another replica when an RPC fails that way.
"""

import asyncio
import concurrent.futures
import threading
import time
from collections.abc import AsyncGenerator, Callable, Generator, Sequence
from contextlib import aclosing, suppress
from copy import copy
from typing import Generic, NamedTuple, TypeVar

from google.rpc import code_pb2

from toolkernel._shared.endpoint import Metadata
from toolkernel._shared.errors import KernelError, Refusal, RefusedError, UnavailableError
from toolkernel._shared.wire import read_seconds
from toolkernel.v1 import kernel_pb2 as pb

# Groups stay small, so that a proxy can still spread a burst over replicas.
_MAX_CALLS = 32
_MAX_REQUEST_BYTES = 16 * 1024

_Answer = pb.ExecuteResponse | KernelError | None
"""None means that the call must be sent alone."""
_Waiter = TypeVar("_Waiter", asyncio.Future[_Answer], concurrent.futures.Future[_Answer])


class Ready(NamedTuple):
    """A call, with the headers that its own task or thread has for it."""

    request: pb.ExecuteRequest
    credential: Metadata
    trace: dict[str, str]

    @property
    def metadata(self) -> Metadata:
        return (*self.credential, *self.trace.items())

    @property
    def is_small(self) -> bool:
        return self.request.ByteSize() <= _MAX_REQUEST_BYTES


class _Group(Generic[_Waiter]):
    def __init__(self, credential: Metadata) -> None:
        self.credential = credential
        self.members: list[tuple[Ready, _Waiter]] = []
        """It is emptied as the request is made, so that one slow call does not keep the others."""
        self.sending: asyncio.Task[None] | None = None
        self._unanswered: dict[int, _Waiter] = {}
        self._last_answers: Sequence[pb.EachAnswer] = ()

    @property
    def is_abandoned(self) -> bool:
        return not self.members and all(waiter.done() for waiter in self._unanswered.values())

    def take_request(self) -> pb.ExecuteEachRequest:
        """Leave out the calls whose callers have already given up."""
        shared, members, self.members = pb.ExecuteEachRequest(), self.members, []
        for call, waiter in members:
            if not waiter.done():
                self._unanswered[len(shared.requests)] = waiter
                shared.requests.add(request=call.request, **call.trace)
        return shared

    def take(self, response: pb.ExecuteEachResponse) -> None:
        """The last answers wait for the RPC's end, which follows at once.

        Their callers might otherwise close the event loop while gRPC still has work for it.
        """
        if len(response.answers) < len(self._unanswered):
            self._deliver(response.answers)
        else:
            self._last_answers = response.answers

    def end(self, outage: UnavailableError | None = None) -> None:
        """Answer the calls that are left. Each gets its own error, in which it names itself."""
        last, self._last_answers = self._last_answers, ()
        self._deliver(last)
        for waiter in (*self._unanswered.values(), *(waiter for _, waiter in self.members)):
            if not waiter.done():
                waiter.set_result(copy(outage))

    def _deliver(self, answers: Sequence[pb.EachAnswer]) -> None:
        for answer in answers:
            if not (waiter := self._unanswered.pop(answer.index)).done():
                waiter.set_result(_read(answer))


class _Sharer(Generic[_Waiter]):
    def __init__(self) -> None:
        self._gathering: dict[Metadata, _Group[_Waiter]] = {}

    def _join(self, call: Ready, waiter: _Waiter) -> _Group[_Waiter]:
        group = self._gathering.get(call.credential)
        if group is None or len(group.members) == _MAX_CALLS:
            group = self._gathering[call.credential] = _Group(call.credential)
        group.members.append((call, waiter))
        return group

    def _stop_gathering(self, group: _Group[_Waiter]) -> None:
        if self._gathering.get(group.credential) is group:
            del self._gathering[group.credential]


_AsyncOpen = Callable[
    [pb.ExecuteEachRequest, Metadata], AsyncGenerator[pb.ExecuteEachResponse, None]
]


class AsyncSharer(_Sharer[asyncio.Future[_Answer]]):
    def __init__(self, open: _AsyncOpen) -> None:
        super().__init__()
        self._open = open

    async def execute(self, call: Ready) -> pb.ExecuteResponse | None:
        """Return None if the call must be sent alone. Raises KernelError."""
        if not call.is_small:
            return None
        waiter: asyncio.Future[_Answer] = asyncio.get_running_loop().create_future()
        group = self._join(call, waiter)
        try:
            if len(group.members) == 1:
                try:
                    await asyncio.sleep(0)
                finally:
                    self._start(group)
            return _unwrap(await waiter)
        except asyncio.CancelledError:
            waiter.cancel()
            if group.sending and group.is_abandoned:
                group.sending.cancel()
            raise

    def _start(self, group: _Group[asyncio.Future[_Answer]]) -> None:
        self._stop_gathering(group)
        if len(group.members) == 1:
            group.end()
        else:
            group.sending = asyncio.create_task(self._send(group))

    async def _send(self, group: _Group[asyncio.Future[_Answer]]) -> None:
        try:
            async with aclosing(self._open(group.take_request(), group.credential)) as responses:
                async for response in responses:
                    group.take(response)
                    if group.is_abandoned:
                        return
        except KernelError as error:
            group.end(error if isinstance(error, UnavailableError) else None)
        finally:
            group.end()


_BlockingOpen = Callable[
    [pb.ExecuteEachRequest, Metadata], Generator[pb.ExecuteEachResponse, None, None]
]
_ThreadWaiter = concurrent.futures.Future[_Answer]


class BlockingSharer(_Sharer[_ThreadWaiter]):
    """A shared RPC is read on a thread of its own, so that no caller waits for another's answer."""

    def __init__(self, open: _BlockingOpen) -> None:
        super().__init__()
        self._open = open
        self._lock = threading.Lock()

    def execute(self, call: Ready) -> pb.ExecuteResponse | None:
        """Return None if the call must be sent alone. Raises KernelError."""
        if not call.is_small:
            return None
        waiter = _ThreadWaiter()
        is_first = False
        try:
            with self._lock:
                group = self._join(call, waiter)
                is_first = len(group.members) == 1
            if is_first:
                time.sleep(0)  # This hands the GIL to the threads that are ready.
        finally:  # The others depend on this, even after Ctrl-C.
            if is_first:
                self._start(group)
        return _unwrap(waiter.result())

    def _start(self, group: _Group[_ThreadWaiter]) -> None:
        with self._lock:
            self._stop_gathering(group)
        if len(group.members) > 1:
            with suppress(RuntimeError):  # No more threads can be started.
                threading.Thread(target=self._send, args=[group], daemon=True).start()
                return
        group.end()

    def _send(self, group: _Group[_ThreadWaiter]) -> None:
        try:
            for response in self._open(group.take_request(), group.credential):
                group.take(response)
        except KernelError as error:
            group.end(error if isinstance(error, UnavailableError) else None)
        finally:
            group.end()


def _read(answer: pb.EachAnswer) -> _Answer:
    if answer.HasField("response"):
        return answer.response
    error = answer.error
    for refusal in Refusal:
        if code_pb2.Code.Value(refusal) == error.code:
            delay = read_seconds(error.retry_delay) if error.HasField("retry_delay") else None
            return RefusedError(refusal, error.message, delay)
    return None


def _unwrap(answer: _Answer) -> pb.ExecuteResponse | None:
    if isinstance(answer, KernelError):
        raise answer
    return answer

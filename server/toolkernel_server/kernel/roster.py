"""The unfinished calls that this server owns, and the tasks that work on them."""

import asyncio
import logging
from collections import Counter
from collections.abc import Coroutine, Iterable
from contextlib import nullcontext
from typing import Any, TypeVar

from toolkernel import UnavailableError
from toolkernel_server.kernel.batches import Batch
from toolkernel_server.kernel.live import LiveCall
from toolkernel_server.kernel.observer import Observer
from toolkernel_server.kernel.runtime import Runtime
from toolkernel_server.model.records import BatchTerms, CallKey, CallRecord

_log = logging.getLogger("toolkernel")
_T = TypeVar("_T")


class Roster:
    def __init__(self, observer: Observer | None) -> None:
        self._observer = observer
        self.calls: dict[CallKey, LiveCall] = {}
        self.unfinished: Counter[str] = Counter()
        """By scope. It includes calls that are being recorded."""
        self._loop = asyncio.get_running_loop()
        self._tasks: set[asyncio.Task[Any]] = set()

    def outlasting(self, work: Coroutine[Any, Any, _T]) -> asyncio.Future[_T]:
        """Work that belongs to the kernel, and goes on when the RPC that brought it has gone."""
        answer: asyncio.Future[_T] = self._loop.create_future()

        async def deliver() -> None:
            try:
                value = await work
            except BaseException as error:
                dropped = UnavailableError("it has dropped its work; send the request again")
                if not answer.done():
                    answer.set_exception(error if isinstance(error, Exception) else dropped)
            else:
                if not answer.done():
                    answer.set_result(value)

        self._spawn(deliver())
        return answer

    def launch(self, live: LiveCall) -> None:
        key = live.record.key
        self.calls[key] = live
        self.unfinished[key.scope] += 1
        self._spawn(self._see_through(live))

    def inherit(self, runtime: Runtime, records: Iterable[CallRecord]) -> None:
        batches: dict[BatchTerms, Batch] = {}
        for record in records:
            terms = record.terms.batch
            batch = batches.setdefault(terms, Batch(terms)) if terms else None
            if earlier := self.calls.get(record.key):  # It went away and came back unnoticed.
                earlier.refresh(record)
            else:
                self.launch(LiveCall(runtime, record, batch))

    def note_ended(self, record: CallRecord) -> None:
        """For a call that ended as it was recorded."""
        if self._observer:
            with self._observer.observe(lambda: record):
                pass

    def depths(self) -> Counter[str]:
        return Counter(str(live.record.call.state) for live in list(self.calls.values()))

    async def wait_until_idle(self) -> None:
        while self._tasks:
            await asyncio.wait(self._tasks)

    async def abort(self) -> None:
        """Leave every call as the store has it, for the next owner."""
        await asyncio.sleep(0)  # A task that is cancelled before it starts would not clean up.
        for task in self._tasks:
            task.cancel()
        await self.wait_until_idle()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := self._loop.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def _see_through(self, live: LiveCall) -> None:
        key = live.record.key
        try:
            with self._observer.observe(lambda: live.record) if self._observer else nullcontext():
                await live.run()
        except Exception:
            _log.exception("a fault in the kernel leaves %s until the next start", key)
        finally:
            del self.calls[key]
            self.unfinished[key.scope] -= 1
            live.release()

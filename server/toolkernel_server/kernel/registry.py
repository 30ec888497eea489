"""The unfinished calls that this server owns, and the tasks that work on them."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Coroutine
from typing import Any, NoReturn, TypeVar

from toolkernel import Refusal, RefusedError, UnavailableError
from toolkernel_server.calls.request import CallKey
from toolkernel_server.concurrency.tally import Tally
from toolkernel_server.kernel.runner import CallRunner

_log = logging.getLogger("toolkernel")
_T = TypeVar("_T")
_W = TypeVar("_W")

_OVERLOAD_DELAY = 1.0
# Thousands of calls that all woke at once would fill the event loop for a second.
_CALLS_PER_SLICE, _PAUSE_BETWEEN_SLICES = 200, 0.005


class Registry:
    def __init__(self) -> None:
        self.runners: dict[CallKey, CallRunner] = {}
        self.unfinished = Tally()
        """This counts each scope's calls, including those that are being recorded."""
        self._on_room: dict[str, asyncio.Event] = {}
        self._loop = asyncio.get_running_loop()
        self._work: dict[object, asyncio.Future[Any]] = {}
        self._aborting = False

    def run_detached(
        self, work: asyncio.Future[_W], conclude: Callable[[Callable[[], _W]], _T]
    ) -> asyncio.Future[_T]:
        """Wait for work, and call `conclude` afterwards even if the RPC that asked has gone.

        `conclude` is given a function that returns the work's outcome, or raises it.
        """
        answer: asyncio.Future[_T] = self._loop.create_future()

        def deliver(_: object) -> None:
            del self._work[answer]
            if not work.cancelled():
                work.exception()  # An abort drops the outcome, and asyncio would log a failure.
            try:
                value = conclude(_dropped if self._aborting or work.cancelled() else work.result)
            except Exception as error:
                if not answer.done():
                    answer.set_exception(error)
            else:
                if not answer.done():
                    answer.set_result(value)

        self._work[answer] = work
        work.add_done_callback(deliver)
        return answer

    def run_detached_task(self, work: Coroutine[Any, Any, _T]) -> asyncio.Future[_T]:
        return self.run_detached(self._loop.create_task(work), lambda outcome: outcome())

    def in_background(self, work: Coroutine[Any, Any, object]) -> None:
        """Start work that nobody waits for, but that a drain does."""
        self._work[work] = task = self._loop.create_task(work)
        task.add_done_callback(lambda _: self._work.pop(work))

    def tell_each(self, runners: list[CallRunner], tell: Callable[[CallRunner], None]) -> None:
        """Tell the first few calls now, and the rest in slices.

        The news must be such that a call which has yet to hear it can neither start nor succeed.
        """

        async def tell_the_rest() -> None:
            for start in range(_CALLS_PER_SLICE, len(runners), _CALLS_PER_SLICE):
                await asyncio.sleep(_PAUSE_BETWEEN_SLICES)
                for runner in runners[start : start + _CALLS_PER_SLICE]:
                    tell(runner)

        for runner in runners[:_CALLS_PER_SLICE]:
            tell(runner)
        if len(runners) > _CALLS_PER_SLICE:
            self.in_background(tell_the_rest())

    def launch(self, runner: CallRunner) -> None:
        # A call that ended as it was recorded is launched too, so that it is observed.
        if self._aborting:  # Its task could be cancelled before it starts, or not at all.
            runner.release()
            return
        key = runner.status.key
        self.runners[key] = runner
        self.unfinished.add(key.scope, 1)
        self._work[runner] = self._loop.create_task(self._run_to_its_end(key, runner))

    def check_room(self, scope: str, count: int, limit: int) -> None:
        """Raise RESOURCE_EXHAUSTED if so many more calls would take the scope past the limit."""
        if self.unfinished[scope] + count > limit:
            message = f"too many calls are unfinished; the limit is {limit:,}"
            delay = _OVERLOAD_DELAY if count <= limit else None
            raise RefusedError(Refusal.RESOURCE_EXHAUSTED, message, delay)

    def count(self, scope: str, change: int) -> None:
        """Change the number of a scope's unfinished calls."""
        self.unfinished.add(scope, change)
        if change < 0 and (room := self._on_room.pop(scope, None)):
            room.set()

    async def wait_until_below(self, scope: str, limit: int) -> None:
        while self.unfinished[scope] >= limit:
            await self._on_room.setdefault(scope, asyncio.Event()).wait()

    def depths(self) -> Counter[str]:
        return Counter(str(runner.status.state) for runner in list(self.runners.values()))

    async def wait_until_idle(self) -> None:
        while self._work:
            await asyncio.wait(self._work.values())

    async def abort(self) -> None:
        """Leave every call as the store has it, for the next owner."""
        self._aborting = True
        try:
            await asyncio.sleep(0)  # A task that is cancelled before it starts would not clean up.
            while self._work:  # A write that begins meanwhile would be retried for ever.
                for work in self._work.values():
                    work.cancel()
                await asyncio.wait(self._work.values())
                await asyncio.sleep(0)
        finally:
            self._aborting = False

    async def _run_to_its_end(self, key: CallKey, runner: CallRunner) -> None:
        try:
            await runner.run()
        except Exception:
            _log.exception("%s cannot even be ended, and is left until the next start", key)
        finally:
            del self.runners[key], self._work[runner]
            self.count(key.scope, -1)
            runner.release()


def _dropped() -> NoReturn:
    raise UnavailableError("it has dropped its work; send the request again")

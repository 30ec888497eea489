"""Runs the work on large results on threads, one job at a time for each scope.

A shared pool would make one scope wait for all of another's jobs. A thread for every job would
starve the event loop, which takes its turn for the GIL among them.
"""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any, TypeVar
from weakref import WeakValueDictionary

_T = TypeVar("_T")

_locks: WeakValueDictionary[tuple[asyncio.AbstractEventLoop, str], asyncio.Lock]
_locks = WeakValueDictionary()


class _ThreadForEachJob(Executor):
    def submit(self, job: Callable[..., _T], /, *args: Any, **kwargs: Any) -> Future[_T]:
        outcome: Future[_T] = Future()

        def run() -> None:
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(job(*args, **kwargs))
                except BaseException as error:
                    outcome.set_exception(error)

        # A pool's threads are joined at exit, and a long job must not hold that up.
        threading.Thread(target=run, name="large-result", daemon=True).start()
        return outcome


async def run_on_thread(scope: str, job: Callable[[], _T]) -> _T:
    loop = asyncio.get_running_loop()
    async with _locks.setdefault((loop, scope), asyncio.Lock()):
        return await loop.run_in_executor(_ThreadForEachJob(), job)

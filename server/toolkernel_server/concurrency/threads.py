"""Runs the work on large results on threads, one job at a time for each scope.

A shared pool would make one scope wait for all of another's jobs. A thread for every job would
starve the event loop, which takes its turn for the GIL among them.
"""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial
from typing import Any, TypeVar
from weakref import WeakValueDictionary

_T = TypeVar("_T")

_locks: WeakValueDictionary[tuple[asyncio.AbstractEventLoop, str], asyncio.Lock]
_locks = WeakValueDictionary()


class _ThreadForEachJob(Executor):
    def submit(self, job: Callable[..., _T], /, *args: Any, **kwargs: Any) -> Future[_T]:
        outcome: Future[_T] = Future()

        # A pool's threads are joined at exit, and a long job must not hold that up.
        arguments = outcome, partial(job, *args, **kwargs)
        threading.Thread(target=_run, args=arguments, name="large-result", daemon=True).start()
        return outcome


def _run(outcome: Future[_T], job: Callable[[], _T]) -> None:
    if outcome.set_running_or_notify_cancel():
        try:
            outcome.set_result(job())
        except BaseException as error:
            outcome.set_exception(error)
            del outcome  # The error refers to this frame, and a cycle would keep the job's data.


async def run_on_thread(scope: str, job: Callable[[], _T]) -> _T:
    """A thread cannot be stopped, so a job whose caller is cancelled keeps its scope's turn."""
    loop = asyncio.get_running_loop()
    turn = _locks.setdefault((loop, scope), asyncio.Lock())

    def end_turn(ended: asyncio.Future[_T]) -> None:
        turn.release()
        if not ended.cancelled():
            ended.exception()  # Otherwise asyncio would log a failure that nobody waits for.

    await turn.acquire()
    try:
        running = loop.run_in_executor(_ThreadForEachJob(), job)
    except BaseException:
        turn.release()
        raise
    running.add_done_callback(end_turn)
    await asyncio.wait([running])
    try:
        return running.result()
    finally:
        del running  # As in `_run`.

"""An event loop with virtual time, on which several simulated processes run.

Time stands still while a callback runs, and jumps to the next timer when none is ready. A callback
belongs to the process that its context names, and a task keeps the context in which it was made.
So the loop can stop one process without any help from its code: it sets the callbacks of a frozen
process aside until the thaw, and those of a dead one for good.
"""

import asyncio
import contextvars
import heapq
from functools import partial

_PROCESS = contextvars.ContextVar("process", default=None)
# Each turn of the loop takes this long, so that no two steps in a chain have the same time.
_TURN = 1e-6
_MAX_TURNS_WITHOUT_A_PAUSE = 200_000


class StuckError(Exception):
    """The simulation has run out of time, or of things to do, or is spinning."""


class Process:
    def __init__(self):
        self.is_frozen = self.is_dead = False
        self.set_aside = []
        self._loop = asyncio.get_running_loop()
        self._loop.processes.append(self)

    def spawn(self, coroutine):
        return self._loop.create_task(coroutine, context=self._context())

    def call_later(self, delay, callback, *arguments):
        return self._loop.call_later(delay, callback, *arguments, context=self._context())

    def freeze(self):
        self.is_frozen = True

    def thaw(self):
        self.is_frozen = self.is_dead
        self._loop.resume(self)

    def kill(self):
        self.is_frozen = self.is_dead = True

    def run_on_a_thread(self, job):
        """Return a future for the job's outcome."""
        self._loop.call_soon(run_job, job, future := self._loop.create_future(), 0)
        return future

    def _context(self):
        context = contextvars.Context()
        context.run(_PROCESS.set, self)
        return context


def run_job(job, future, delay):
    """Run the job now, and give the future its outcome after the delay."""
    try:
        settle = partial(future.set_result, job())
    except Exception as error:
        settle = partial(future.set_exception, error)
    future.get_loop().call_later(delay, lambda: future.cancelled() or settle())


def current_process():
    return _PROCESS.get()


class Gate:
    """A place at which a script can hold up whatever passes."""

    def __init__(self):
        self._open, self._reached = asyncio.Event(), asyncio.Event()
        self._open.set()

    @property
    def is_held(self):
        return not self._open.is_set()

    def hold(self):
        self._open.clear()
        self._reached.clear()

    def release(self):
        self._open.set()

    async def reached(self):
        """Return once something is being held here."""
        await self._reached.wait()

    async def passed(self):
        while self.is_held:
            self._reached.set()
            await self._open.wait()


class VirtualLoop(asyncio.BaseEventLoop):
    def __init__(self, time_limit):
        super().__init__()
        self.processes = []
        self.tasks = []
        """Every task is kept. Collecting a dead process's task would run its `finally` blocks."""
        self._now = 0.0
        self._time_limit = time_limit
        self._turns = 0

    def time(self):
        return self._now

    def create_task(self, coro, **options):
        self.tasks.append(task := super().create_task(coro, **options))
        return task

    def run_in_executor(self, executor, func, *args):
        return (current_process() or Process()).run_on_a_thread(partial(func, *args))

    def resume(self, process):
        self._ready.extend(process.set_aside)
        process.set_aside.clear()

    def unheard_errors(self):
        """Return the exceptions of the tasks whose outcome nobody has looked at."""
        return [task.exception() for task in self.tasks if task._log_traceback]

    def wind_up(self):
        """Cancel every task, dead or alive, so that none is left to the collector."""
        self._time_limit = float("inf")
        self.set_exception_handler(lambda loop, context: None)
        while pending := [task for task in self.tasks if not task.done()]:
            for process in self.processes:
                process.is_dead = False
                process.thaw()
            for task in pending:
                task.cancel()
            self.call_soon(self.stop)
            self.run_forever()
        self.unheard_errors()
        self.close()

    def _write_to_self(self):
        pass

    def _run_once(self):
        ready, timers = self._ready, self._scheduled
        self._now += _TURN
        self._turns += 1
        if not ready and not self._stopping:
            if not timers:
                raise StuckError("everything waits, and no timer is set")
            self._now, self._turns = max(self._now, timers[0].when()), 0
        if self._now > self._time_limit:
            raise StuckError(f"the simulation has not ended after {self._time_limit:g} s")
        if self._turns > _MAX_TURNS_WITHOUT_A_PAUSE:
            self._turns = 0
            raise StuckError(f"something spins: {ready[0]}")
        while timers and timers[0].when() <= self._now:
            ready.append(heapq.heappop(timers))
        for _ in range(len(ready)):
            if (handle := ready.popleft()).cancelled():
                continue
            process = handle._context.get(_PROCESS)
            if process and process.is_frozen:
                process.set_aside.append(handle)
            else:
                handle._run()

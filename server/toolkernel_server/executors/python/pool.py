"""Warm worker processes: replaced when they die, added under demand, retired when idle."""

import asyncio
import logging
import os
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import chain
from typing import Any

from toolkernel import ErrorKind, ToolCall, ToolResult
from toolkernel_server.executors.protocol import AttemptContext
from toolkernel_server.executors.python.handle import Worker, WorkerStartError

_log = logging.getLogger("toolkernel")

# Short calls share a few workers. Only a call that has waited this long is worth a new process.
_GROW_AFTER = 0.05
_MAX_STARTING = 2 * (os.cpu_count() or 1)
_RETIRE_EVERY = 60.0
_BACKOFF_AFTER_FAILURE = 10.0


class WorkerPool:
    def __init__(
        self, start_worker: Callable[[], Awaitable[Worker]], min_workers: int, max_workers: int
    ) -> None:
        self._start_worker = start_worker
        self._min_workers, self._max_workers = min_workers, max_workers
        self._loop = asyncio.get_running_loop()
        self._workers: set[Worker] = set()
        self._idle: list[Worker] = []  # This is a stack, so unneeded workers stay at the bottom.
        self._fewest_idle = 0
        self._starting: set[asyncio.Task[None]] = set()
        # Starting many workers takes seconds, so the scopes that wait for one are served in turn.
        self._waiting: dict[str, deque[tuple[float, asyncio.Future[Worker | str]]]] = {}
        self._growth_timer: asyncio.TimerHandle | None = None
        self._retire_timer = self._loop.call_later(_RETIRE_EVERY, self._retire)
        self._start_failed_at = -_BACKOFF_AFTER_FAILURE
        self._closed = False
        self.fault: str | None = None
        """This says why the latest worker could not start, if it could not."""

    def open(self, first: Worker | None) -> None:
        if first:
            self._adopt(first)
        self._replenish()

    async def run(self, call: ToolCall, context: AttemptContext) -> ToolResult:
        worker = self._take_idle() or await self._wait_for_worker(context)
        if isinstance(worker, str):
            return ToolResult.failure(worker, kind=ErrorKind.UNAVAILABLE)
        try:
            return await worker.run(call, context)
        finally:
            if worker.usable:
                self._hand_out(worker)

    async def close(self) -> None:
        self._closed = True
        self._retire_timer.cancel()
        for task in self._starting:
            task.cancel()
        for worker in self._workers:
            worker.kill()
        ending: list[asyncio.Future[Any]] = [worker.child.gone for worker in self._workers]
        ending += self._starting
        if ending:
            await asyncio.wait(ending, timeout=5)

    def _take_idle(self) -> Worker | None:
        while self._idle:
            worker = self._idle.pop()
            self._fewest_idle = min(self._fewest_idle, len(self._idle))
            if worker.usable:
                return worker
        return None

    async def _wait_for_worker(self, context: AttemptContext) -> Worker | str:
        """Return a worker, or the reason why there is none."""
        waiter: asyncio.Future[Worker | str] = self._loop.create_future()
        scope = context.attempt.scope
        self._waiting.setdefault(scope, deque()).append((self._loop.time(), waiter))
        self._grow_soon()
        stopped = "The call was stopped before a worker was free."
        undo = context.canceller.on_cancel(
            lambda: None if waiter.done() else waiter.set_result(stopped)
        )
        try:
            with context.attempt.timeout_paused():
                return await waiter
        except asyncio.CancelledError:
            if not waiter.cancelled() and isinstance(worker := waiter.result(), Worker):
                self._hand_out(worker)
            raise
        finally:
            undo()

    def _hand_out(self, worker: Worker) -> None:
        while self._waiting:
            queue = self._waiting.pop(scope := next(iter(self._waiting)))
            _, waiter = queue.popleft()
            if queue:
                self._waiting[scope] = queue
            if not waiter.done():
                waiter.set_result(worker)
                return
        self._idle.append(worker)

    def _adopt(self, worker: Worker) -> None:
        self.fault = None
        self._workers.add(worker)
        worker.child.gone.add_done_callback(lambda _: self._forget(worker))
        self._hand_out(worker)

    def _forget(self, worker: Worker) -> None:
        self._workers.discard(worker)
        with suppress(ValueError):
            self._idle.remove(worker)
        self._replenish()

    def _replenish(self) -> None:
        self._add_workers(self._min_workers - len(self._workers) - len(self._starting))

    def _grow_soon(self) -> None:
        if self._growth_timer is None:
            self._growth_timer = self._loop.call_later(_GROW_AFTER / 2, self._grow)

    def _grow(self) -> None:
        self._growth_timer = None
        self._waiting = {
            scope: left
            for scope, queue in self._waiting.items()
            if (left := deque(entry for entry in queue if not entry[1].done()))
        }
        waiting = chain(*self._waiting.values())
        overdue = sum(self._loop.time() - since >= _GROW_AFTER for since, _ in waiting)
        if not self._workers or self._loop.time() > self._start_failed_at + _BACKOFF_AFTER_FAILURE:
            self._add_workers(min(overdue, _MAX_STARTING) - len(self._starting))
        if self._waiting and not self._closed:
            self._grow_soon()

    def _add_workers(self, wanted: int) -> None:
        room = self._max_workers - len(self._workers) - len(self._starting)
        for _ in range(0 if self._closed else min(wanted, room)):
            task = self._loop.create_task(self._add_worker())
            self._starting.add(task)
            task.add_done_callback(self._starting.discard)

    async def _add_worker(self) -> None:
        try:
            self._adopt(await self._start_worker())
        except (WorkerStartError, OSError) as error:
            # Nothing tries again until a call needs a worker, so a broken module causes no storm.
            self.fault = f"a worker could not start: {error}"
            _log.error("%s", self.fault)
            self._start_failed_at = self._loop.time()
            for _, waiter in chain(*self._waiting.values()) if not self._workers else ():
                if not waiter.done():
                    waiter.set_result("No worker could start; the server's log says why.")

    def _retire(self) -> None:
        """Stop the workers that have been idle since this last ran."""
        spare = min(self._fewest_idle, len(self._workers) - self._min_workers)
        for worker in self._idle[: max(0, spare)]:
            worker.kill()
        self._fewest_idle = len(self._idle)
        self._retire_timer = self._loop.call_later(_RETIRE_EVERY, self._retire)

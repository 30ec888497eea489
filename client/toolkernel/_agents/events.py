"""Gives a sink the events of a call, while another request waits for its result.

A client's own `sink` records the call and then opens a watch, so a caller that dies between the two
is never counted as lost. An agent's call must be waited for from the start: if the agent dies, that
is what gives the result to the model's retry, in place of a second effect. So here the watch runs
in the background, as a task or, for the blocking client, in a thread.
"""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from contextlib import aclosing, suppress

from toolkernel._client import requests
from toolkernel._client.exchange import Exchange
from toolkernel._client.requester import Requester
from toolkernel._client.sink import EventSink
from toolkernel._shared.errors import KernelError
from toolkernel._shared.events import ToolFinished
from toolkernel._shared.rpc.drivers import BlockingDriver, run_blocking
from toolkernel.v1 import kernel_pb2 as pb


class EventFeed:
    """All requests of a call share one cursor, so no event is lost between two, or given twice."""

    def __init__(self, requester: Requester) -> None:
        self._requester = requester
        self._cursor = pb.WatchEventsRequest()
        self._emitting = threading.Lock()

    async def complete(self, exchange: Exchange, sink: EventSink) -> None:
        """Complete the exchange of one call. The sink has had its events when this returns."""
        await self._requester.pin_start(self._cursor)
        is_over = threading.Event()
        cancel = self._in_background(exchange, sink, is_over)
        try:
            await self._requester.complete(exchange)
        finally:
            with self._emitting:
                is_over.set()
            cancel()
        with suppress(KernelError):  # Missing events must not cost the caller the result.
            await self._follow(exchange, sink, threading.Event(), stop_at_end=True)

    def _in_background(
        self, exchange: Exchange, sink: EventSink, is_over: threading.Event
    ) -> Callable[[], object]:
        async def follow() -> None:
            with suppress(Exception):  # The client may have closed. The last read makes up for it.
                await self._follow(exchange, sink, is_over, stop_at_end=False)

        if not isinstance(self._requester.driver, BlockingDriver):
            return asyncio.create_task(follow()).cancel
        run = contextvars.copy_context().run
        threading.Thread(target=run, args=(run_blocking, follow()), daemon=True).start()
        return lambda: None  # The thread ends with the call's last event, or at a heartbeat.

    async def _follow(
        self, exchange: Exchange, sink: EventSink, is_over: threading.Event, *, stop_at_end: bool
    ) -> None:
        [call] = exchange.calls
        watch = pb.WatchEventsRequest(
            session_id=call.session_id,
            call_id=call.id,
            after_sequence=self._cursor.after_sequence,
            stop_at_end=stop_at_end,
        )
        async with aclosing(self._requester.stream("WatchEvents", watch)) as responses:
            async for response in responses:
                events = requests.read_events(response)
                with self._emitting:
                    if is_over.is_set():
                        return
                    self._cursor.after_sequence = response.sequence
                    for event in events:
                        sink.emit(event)
                if any(isinstance(event, ToolFinished) for event in events):
                    return

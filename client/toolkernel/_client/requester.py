"""Takes a client's calls to their replies, and cancels them if their caller is interrupted."""

import logging
import time
from contextlib import aclosing
from typing import Any

from toolkernel._client import requests
from toolkernel._client.exchange import Exchange
from toolkernel._shared.errors import KernelError, UnavailableError
from toolkernel._shared.rpc.connection import CANCEL_TIMEOUT, Resend
from toolkernel._shared.rpc.drivers import Driver
from toolkernel._shared.rpc.resender import Resender
from toolkernel.v1 import kernel_pb2 as pb

_log = logging.getLogger("toolkernel")

_CANCEL_TRAVEL_TIME = 0.05


class Requester(Resender):
    """Both clients run this code, so it keeps to the rules that `drivers` explains."""

    def __init__(self, driver: Driver, reconnect_timeout: float) -> None:
        super().__init__(driver, reconnect_timeout)
        self._open: set[Exchange] = set()
        self._cancelling: set[Exchange] = set()

    async def read_pages(self, method: str, request: Any, field: str) -> list[Any]:
        """Return the items in `field` of every page."""
        items = []
        while True:
            page = await self.unary(method, request)
            items += getattr(page, field)
            if not page.next_page_token:
                return items
            request.page_token = page.next_page_token

    async def pin_start(self, watch: pb.WatchEventsRequest) -> None:
        """Turn "from now" into a place in the log, so that the stream can be opened later."""
        if not watch.HasField("after_sequence"):
            to_the_end = pb.WatchEventsRequest(stop_at_end=True)
            async with aclosing(self.stream("WatchEvents", to_the_end)) as responses:
                async for response in responses:
                    watch.after_sequence = response.sequence

    async def complete(self, exchange: Exchange) -> Exchange:
        """Get a reply for each of the exchange's calls. An interruption cancels the calls."""
        self._open.add(exchange)
        try:
            watch = exchange.watch_request()
            if watch is not None:
                await self.pin_start(watch)
            await self._submit(exchange)
            if exchange.awaits_events:
                await self._follow_events(exchange, watch)
        except UnavailableError as error:
            error.calls = exchange.calls
            raise
        except self.driver.interruptions:
            self._cancelling.add(exchange)
            with self.driver.cleaning_up():
                await self._cancel(exchange)
            raise
        finally:
            self._open.discard(exchange)
            self._cancelling.discard(exchange)
        return exchange

    async def finish_cancels(self) -> None:
        """Wait for interrupted calls to be cancelled, before the connection closes.

        A framework may cancel its tools' tasks without waiting for them, so a cancel that is still
        on its way down to one gets a moment to arrive.
        """
        with self.driver.cleaning_up():
            if self._open:
                await self.driver.sleep(_CANCEL_TRAVEL_TIME)
            while self._cancelling:
                await self.driver.sleep(_CANCEL_TRAVEL_TIME)

    async def _cancel(self, exchange: Exchange) -> None:
        """Try through a short outage too, or a restarted server would go on with the calls."""
        deadline = time.monotonic() + CANCEL_TIMEOUT
        resend = self._new_resend(at_most=CANCEL_TIMEOUT)
        try:
            while (left := deadline - time.monotonic()) > 0:
                try:
                    await self.driver.unary("Cancel", exchange.cancel_request(), left)
                    return
                except KernelError as error:
                    await self.driver.sleep(resend.delay_after(error))
            raise UnavailableError(f"the server did not answer within {CANCEL_TIMEOUT:g} s")
        except KernelError as error:
            _log.warning("an interrupted call was not cancelled, so it may go on: %s", error)

    async def _follow_events(self, exchange: Exchange, watch: Any) -> None:
        async with aclosing(self.stream("WatchEvents", watch)) as responses:
            while exchange.awaits_events:
                events = requests.read_events(response := await anext(responses))
                for index, read in exchange.reads_for(events).items():
                    exchange.take_stored(index, await self.unary("GetCall", read))
                exchange.emit(events)
                if exchange.secrets_are_due(response):
                    await self._submit(exchange)

    async def _submit(self, exchange: Exchange) -> None:
        resend = self._new_resend()
        while True:
            try:
                await self._try_to_submit(exchange, resend)
            except KernelError as error:
                await self.driver.sleep(resend.delay_after(error))
                exchange.note_failure()
            else:
                if not exchange.note_success():
                    return

    async def _try_to_submit(self, exchange: Exchange, resend: Resend) -> None:
        request, timeout = exchange.next_request(), exchange.try_timeout
        if isinstance(request, pb.ExecuteRequest):
            exchange.take_reply(0, await self.driver.unary("Execute", request, timeout))
            resend.got_through()
            return
        async with aclosing(self.driver.stream("ExecuteBatch", request, timeout)) as responses:
            async for response in responses:
                resend.got_through()
                for item in response.items:
                    exchange.take_reply(item.index, item)

"""Sends a call's progress to the client that asked for it.

Many clients give up on a request that has had no progress for a while, and pings do not count. So
the last message is repeated at intervals, whatever the call is doing. That takes no request to the
kernel, which may be away, or may no longer accept the credential.
"""

import asyncio
from contextlib import aclosing, suppress

from toolkernel import KernelError
from toolkernel.v1 import call_pb2, event_pb2
from toolkernel.v1 import kernel_pb2 as pb
from toolkernel_server.transports.mcp import waiting
from toolkernel_server.transports.mcp.access import Access
from toolkernel_server.transports.mcp.peers import Peer

_TOTAL = 100.0
_SMALLEST_STEP = 0.001
_WATCH_AFTER = 0.05  # A call that ends sooner needs no subscription.
_CATCH_UP_TIMEOUT = 2.0
_REMINDER_INTERVAL = 10.0
_UNFINISHED = "The call has not ended yet."


class ProgressReporter:
    """Once the call is sent, a failure to report is ignored: the call's own RPC tells of it."""

    def __init__(self, peer: Peer, access: Access, key: call_pb2.CallRef) -> None:
        self._peer = peer
        self._kernel = access.kernel
        self._may_watch = "watch" in access.caller.roles
        self._key = key
        self._cursor: int | None = None
        """Reports up to this place in the log have been relayed. With None, none will be."""
        self._value = -_SMALLEST_STEP
        self._has_total = False
        self._message = _UNFINISHED

    async def pin_start(self) -> None:
        """Note the end of the log before the call is sent. Reading it from 0 would scan it all."""
        if self._may_watch:
            request = pb.WatchEventsRequest(stop_at_end=True)
            async with aclosing(self._kernel.stream("WatchEvents", request)) as responses:
                async for response in responses:
                    self._cursor = response.sequence

    async def follow_tool(self) -> None:
        """Relay the tool's reports until this is cancelled."""
        await asyncio.sleep(_WATCH_AFTER)
        await self._relay(stop_at_end=False)

    async def catch_up(self) -> None:
        """Relay the reports that `follow_tool` has not, since none may follow the result."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_CATCH_UP_TIMEOUT):
                await self._relay(stop_at_end=True)

    async def remind(self) -> None:
        """Repeat the last message until this is cancelled."""
        while True:
            await asyncio.sleep(_REMINDER_INTERVAL)
            await self.report(self._message)

    async def retract_when_decided(self, message: str) -> None:
        """Stop repeating this message once the call no longer awaits approval."""
        await waiting.while_in([call_pb2.CALL_STATE_AWAITING_APPROVAL], self._key, self._peer)
        if self._message == message:
            self._message = _UNFINISHED

    async def report(self, message: str, fraction: float | None = None) -> None:
        """MCP's value must rise each time, though a tool's fraction may be absent, or go back."""
        self._message = message
        self._has_total |= fraction is not None
        self._value = round(max(self._value + _SMALLEST_STEP, (fraction or 0) * _TOTAL), 3)
        total = max(_TOTAL, self._value) if self._has_total else None
        await self._peer.report_progress(self._value, total, message or None)

    async def _relay(self, *, stop_at_end: bool) -> None:
        if self._cursor is None:
            return
        request = pb.WatchEventsRequest(
            after_sequence=self._cursor,
            session_id=self._key.session_id,
            call_id=self._key.id,
            kinds=[event_pb2.EVENT_KIND_TOOL_PROGRESS],
            stop_at_end=stop_at_end,
        )
        with suppress(KernelError):
            async with aclosing(self._kernel.stream("WatchEvents", request)) as responses:
                async for response in responses:
                    for event in response.events:
                        await self._relay_event(event)
                    self._cursor = response.sequence

    async def _relay_event(self, event: event_pb2.Event) -> None:
        if waiting.has_key(event.call, self._key):
            fraction = event.progress.fraction if event.progress.HasField("fraction") else None
            await self.report(event.progress.message, fraction)
        self._cursor = event.sequence

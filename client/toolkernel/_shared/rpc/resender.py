"""Sends a request until it is answered, through outages and overload."""

import math
from typing import Any, Self

from toolkernel._shared.errors import KernelError
from toolkernel._shared.rpc.connection import Resend
from toolkernel._shared.rpc.drivers import Driver
from toolkernel._shared.transport import Responses
from toolkernel.v1 import kernel_pb2 as pb
from toolkernel.v1 import plan_pb2


class Resender:
    """Both clients run this code, so it keeps to the rules that `drivers` explains."""

    def __init__(self, driver: Driver, reconnect_timeout: float) -> None:
        self.driver = driver
        self._reconnect_timeout = reconnect_timeout

    async def unary(self, method: str, request: Any) -> Any:
        resend = self._new_resend()
        while True:
            try:
                return await self.driver.unary(method, request)
            except KernelError as error:
                await self.driver.sleep(resend.delay_after(error))

    def stream(self, method: str, request: Any) -> Responses:
        """Return a stream that opens at its first read, and resumes where an outage broke it."""
        return _ResumingStream(self.driver, self._new_resend(), method, request)

    def _new_resend(self, at_most: float = math.inf) -> Resend:
        return Resend(0 if self.driver.is_gone else min(self._reconnect_timeout, at_most))


class _ResumingStream:
    def __init__(self, driver: Driver, resend: Resend, method: str, request: Any) -> None:
        self._driver = driver
        self._resend = resend
        self._method = method
        self._request = request
        self._responses: Responses | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        while True:
            try:
                if self._responses is None:
                    self._responses = self._driver.stream(self._method, self._request)
                response = await anext(self._responses)
            except KernelError as error:
                await self.aclose()
                await self._driver.sleep(self._resend.delay_after(error))
            else:
                self._resend.got_through()
                _move_past(self._request, response)
                return response

    async def aclose(self) -> None:
        responses, self._responses = self._responses, None
        if responses is not None:
            await responses.aclose()


def _move_past(request: object, response: object) -> None:
    """Change a streaming request so that, sent again, it goes on after `response`."""
    match request, response:
        case pb.WatchEventsRequest() as watch, pb.WatchEventsResponse(sequence=sequence):
            watch.after_sequence = sequence
        case pb.ReadArtifactRequest() as read, pb.ReadArtifactResponse(data=data):
            read.offset += len(data)
        case pb.ReadOutputRequest() as output, pb.ReadOutputResponse() as piece:
            output.attempt, output.offset = piece.attempt, piece.offset + len(piece.data)
        case plan_pb2.ReadLedgerRequest() as ledger, plan_pb2.ReadLedgerResponse() as page:
            ledger.after_index = page.entries[-1].index if page.entries else ledger.after_index

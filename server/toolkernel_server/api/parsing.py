"""Reads a request from protobuf's binary form, for every transport that has one.

An ordinary request is parsed whole. Any other is parsed in steps, between which the event loop is
free, and one at a time for each scope, so that a scope has only one half built in memory.
"""

from google.protobuf.message import DecodeError, Message

from toolkernel.v1.plan_pb2 import RunPlanRequest
from toolkernel_server.concurrency.gates import Budget
from toolkernel_server.concurrency.pacing import Pacer
from toolkernel_server.config.settings import Limits
from toolkernel_server.errors import invalid
from toolkernel_server.parsing.messages import StepwiseParser, is_quick_to_parse

# This is the mean for a batch's calls, and for a plan's tasks with their edges. It leaves each call
# room for 90 entries of metadata, and a plan for all the edges and entries that it may have.
_FIELDS_PER_CALL = 400
_DEFAULTS = Limits()


class RequestParser:
    def __init__(self, limits: Limits, pacer: Pacer) -> None:
        self._limits = limits
        self._pacer = pacer
        self._turns = Budget(1)

    async def parse(self, scope: str, data: bytes, request_type: type[Message]) -> Message:
        try:
            if is_quick_to_parse(data):
                return request_type.FromString(data)
            return await self._parse_in_steps(scope, data, request_type())
        except DecodeError:
            raise invalid(
                f"the request is not a valid {request_type.DESCRIPTOR.name}: "
                "it may have text that is not UTF-8, or be nested too deeply"
            ) from None

    async def _parse_in_steps(self, scope: str, data: bytes, request: Message) -> Message:
        setting = "max_plan_tasks" if isinstance(request, RunPlanRequest) else "max_batch_calls"
        calls = max(getattr(self._limits, setting), getattr(_DEFAULTS, setting))
        steps = StepwiseParser(calls * _FIELDS_PER_CALL, self._limits).fill(
            request, memoryview(data)
        )
        async with self._turns.slot(scope):
            await self._pacer.wait_if_crowded(scope)
            async for _ in self._pacer.each(scope, steps):
                pass
        return request

"""The operations on calls, tools and model views, written once for both clients.

AsyncClient inherits them, and Client runs them on a blocking driver. See `drivers` for the rules
that make this possible. The docstrings here are the ones that users of either client read.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import aclosing
from datetime import datetime
from typing import Any

from msgspec.structs import replace

from toolkernel._client import dialects, requests, views
from toolkernel._client.dialects import Dialect
from toolkernel._client.dialects.running import run_reply
from toolkernel._client.exchange import Exchange
from toolkernel._client.operator_rpcs import OperatorOperations
from toolkernel._client.replies import CallPage, CallReply, Preview, StoredCall, TurnPage, Verdict
from toolkernel._client.sink import EventSink
from toolkernel._shared import wire
from toolkernel._shared.artifacts import Artifact
from toolkernel._shared.calls import CallState, Decision, RetryPolicy, ToolCall, ToolSpec
from toolkernel._shared.context import ExecutionContext
from toolkernel._shared.overview import Overview, Period
from toolkernel._shared.overview_wire import PERIODS, read_overview
from toolkernel._shared.results import Effect, Outcome, ToolResult
from toolkernel._shared.text import well_formed
from toolkernel._shared.value import value_from
from toolkernel._shared.views import ModelView
from toolkernel._shared.wire import read_call, read_spec, read_view
from toolkernel.v1 import call_pb2, overview_pb2
from toolkernel.v1 import kernel_pb2 as pb

_VERDICTS = wire.EnumMap(Verdict, pb.Verdict, "VERDICT_")


class Operations(OperatorOperations):
    async def execute(
        self,
        tool_name: str,
        input: Mapping[str, Any] | str | None = None,
        *,
        id: str = "",
        session_id: str = "",
        turn: int = 0,
        metadata: Mapping[str, str] | None = None,
        context: ExecutionContext | None = None,
        timeout: float | None = None,
        retry: RetryPolicy | None = None,
        secrets: Mapping[str, str] | None = None,
        sink: EventSink | None = None,
    ) -> ToolResult:
        """Run a tool and wait for its result.

        `input` is a mapping or the model's own JSON text. `timeout` limits each attempt at the
        server. `sink` gets the call's events as they happen. Ctrl-C, or in asyncio a cancel of the
        waiting task, cancels the call.
        """
        call = ToolCall.of(
            tool_name, input, id=id, session_id=session_id, turn=turn, metadata=metadata
        )
        exchange = Exchange([call], context, timeout, retry, secrets, sink=sink)
        return (await self._requester.complete(exchange)).results()[0]

    async def submit(
        self,
        call: ToolCall,
        *,
        wait: bool = True,
        through_approvals: bool = True,
        context: ExecutionContext | None = None,
        timeout: float | None = None,
        retry: RetryPolicy | None = None,
        secrets: Mapping[str, str] | None = None,
        sink: EventSink | None = None,
    ) -> CallReply:
        """Like `execute`, and also tells how the call was recorded and whether it was a replay.

        With `wait=False` it returns as soon as the call is recorded. With `through_approvals=False`
        it also returns if the call pauses for one. With either, `sink` is not fed.
        """
        exchange = Exchange(
            [call],
            context,
            timeout,
            retry,
            secrets,
            wait=wait,
            through_approvals=through_approvals,
            sink=sink,
        )
        return (await self._requester.complete(exchange)).replies()[0]

    async def execute_batch(
        self,
        calls: Iterable[ToolCall],
        *,
        max_concurrency: int = 0,
        fail_fast: bool = False,
        context: ExecutionContext | None = None,
        timeout: float | None = None,
        retry: RetryPolicy | None = None,
        secrets: Mapping[str, str] | None = None,
        sink: EventSink | None = None,
    ) -> list[ToolResult]:
        """Run several calls, and return their results in the order given.

        `max_concurrency=1` runs them one after another. With `fail_fast`, the first call that does
        not succeed cancels those that are unfinished.
        """
        batch = (max_concurrency, fail_fast)
        exchange = Exchange(calls, context, timeout, retry, secrets, sink=sink, batch=batch)
        return (await self._requester.complete(exchange)).results()

    async def submit_batch(
        self,
        calls: Iterable[ToolCall],
        *,
        wait: bool = True,
        through_approvals: bool = True,
        max_concurrency: int = 0,
        fail_fast: bool = False,
        context: ExecutionContext | None = None,
        timeout: float | None = None,
        retry: RetryPolicy | None = None,
        secrets: Mapping[str, str] | None = None,
    ) -> list[CallReply]:
        """Like `submit`, for a batch. In order, a call that follows a paused one is paused too."""
        exchange = Exchange(
            calls,
            context,
            timeout,
            retry,
            secrets,
            wait=wait,
            through_approvals=through_approvals,
            batch=(max_concurrency, fail_fast),
        )
        return (await self._requester.complete(exchange)).replies()

    async def preview(self, call: ToolCall, *, context: ExecutionContext | None = None) -> Preview:
        """Learn whether a new call would run, ask for approval or be denied, without sending it."""
        request = pb.PreviewRequest()
        wire.write_call(request.call, replace(call, tool_name=well_formed(call.tool_name)))
        if context:
            wire.write_context(request.context, context)
        response = await self._requester.unary("Preview", request)
        return Preview(
            verdict=_VERDICTS.member[response.verdict],
            reason=response.reason,
            error_kind=wire.ERROR_KINDS.member.get(response.error_kind),
            repeat_of=wire.read_ref(response.repeat_of) if response.HasField("repeat_of") else None,
            can_be_confirmed=response.can_be_confirmed,
        )

    async def cancel(
        self,
        id: str | None = None,
        *,
        session_id: str = "",
        turn: int | None = None,
        reason: str = "",
    ) -> int:
        """Cancel one call or, without an id, a session's or a turn's. Returns how many."""
        if id is None:
            request = pb.CancelRequest(session_id=session_id, turn=turn)
        else:
            request = pb.CancelRequest(
                call=call_pb2.CallRef(id=id, session_id=session_id, turn=turn)
            )
        request.reason = well_formed(reason)
        return int((await self._requester.unary("Cancel", request)).cancelled_count)

    async def decide(
        self,
        id: str,
        decision: Decision,
        *,
        session_id: str = "",
        turn: int = 0,
        reason: str = "",
        actor: str = "",
    ) -> ToolCall:
        """Approve or deny a call that awaits approval."""
        request = pb.DecideRequest(
            call=call_pb2.CallRef(id=id, session_id=session_id, turn=turn),
            decision=wire.DECISIONS.number[Decision(decision)],
            reason=well_formed(reason),
            actor=well_formed(actor),
        )
        return read_call((await self._requester.unary("Decide", request)).call)

    async def get_call(
        self, id: str, *, session_id: str = "", turn: int = 0, peek: bool = False
    ) -> StoredCall:
        """Return a call as it stands. With `peek`, its result does not count as received."""
        request = requests.get_call(id, session_id, turn)
        request.peek = peek
        response = await self._requester.unary("GetCall", request)
        call, context = read_call(response.call), wire.read_context(response.context)
        result = wire.read_result(response.result) if response.HasField("result") else None
        return value_from(response, StoredCall, call=call, context=context, result=result)

    async def list_calls(
        self,
        *,
        session_id: str = "",
        call_id: str = "",
        tool_name: str = "",
        states: Sequence[CallState] = (),
        created_after: datetime | None = None,
        page_size: int = 0,
        page_token: str = "",
        outcomes: Sequence[Outcome] = (),
        effects: Sequence[Effect] = (),
        unresolved: bool = False,
        caller_id: str = "",
        created_before: datetime | None = None,
        text: str = "",
        stopped_repeats: bool = False,
        oldest_first: bool = False,
        with_count: bool = False,
        with_input_previews: bool = False,
        turn: int | None = None,
    ) -> CallPage:
        """Return one page of the calls that pass every filter, by default the newest first.

        `text` finds whole words, numbers and ids in a call's key, input and result. All must match.
        """
        request = pb.ListCallsRequest(
            session_id=session_id,
            call_id=call_id,
            tool_name=tool_name,
            states=[wire.STATES.number[CallState(state)] for state in states],
            page_size=page_size,
            page_token=page_token,
            outcomes=[wire.OUTCOMES.number[Outcome(outcome)] for outcome in outcomes],
            effects=[wire.EFFECTS.number[Effect(effect)] for effect in effects],
            unresolved=unresolved,
            caller_id=caller_id,
            text=well_formed(text),
            stopped_repeats=stopped_repeats,
            oldest_first=oldest_first,
            with_count=with_count,
            with_input_previews=with_input_previews,
            turn=turn,
        )
        if created_after:
            wire.write_time(request.created_after, created_after)
        if created_before:
            wire.write_time(request.created_before, created_before)
        page = await self._requester.unary("ListCalls", request)
        return value_from(page, CallPage, calls=tuple(map(read_call, page.calls)))

    async def list_turns(
        self,
        session_id: str,
        *,
        first_turn: int | None = None,
        last_turn: int | None = None,
        page_size: int = 0,
    ) -> TurnPage:
        """Return the turns from `first_turn` on, or up to `last_turn`, or else the last ones."""
        if first_turn is not None and last_turn is not None:
            raise ValueError("give first_turn or last_turn, not both")
        request = pb.ListTurnsRequest(
            session_id=session_id, page_size=page_size, first_turn=first_turn, last_turn=last_turn
        )
        page = await self._requester.unary("ListTurns", request)
        counts = {turn.number: turn.call_count for turn in page.turns}
        return TurnPage(call_counts=counts, has_earlier=page.has_earlier, has_later=page.has_later)

    async def get_overview(self, period: Period = Period.DAY) -> Overview:
        """Return each tool's calls, failures and latency in buckets, and what needs a person."""
        request = overview_pb2.GetOverviewRequest(period=PERIODS.number[Period(period)])
        return read_overview(await self._requester.unary("GetOverview", request))

    async def list_tools(self) -> list[ToolSpec]:
        specs = await self._requester.read_pages("ListTools", pb.ListToolsRequest(), "tools")
        return [read_spec(spec) for spec in specs]

    async def tool_definitions(self, dialect: Dialect) -> list[Any]:
        """Return the tools in the form of a model provider's `tools` parameter."""
        return dialects.tool_definitions(dialect, await self.list_tools())

    async def answer(
        self,
        dialect: Dialect,
        reply: object,
        *,
        session_id: str = "",
        turn: int = 0,
        stop_reason: str | None = None,
        max_concurrency: int = 0,
        context: ExecutionContext | None = None,
        timeout: float | None = None,
        retry: RetryPolicy | None = None,
        secrets: Mapping[str, str] | None = None,
        sink: EventSink | None = None,
    ) -> list[Any]:
        """Run the tool calls in a model's reply as one batch, and return the messages to append.

        `reply` is what the provider's SDK returned, or the same as a dict. If it calls no tool,
        the list is empty. Save the reply first: answering it again with the same `session_id` and
        `turn` runs no tool twice. Give each reply of a session its own turn, counting from 1.

        If `reply` is only a part of the response, pass the provider's `stop_reason` too. Without
        one, a reply whose last call may have been cut short raises ValueError, and nothing runs.
        """

        async def execute(calls: Sequence[ToolCall]) -> list[ToolResult]:
            batch = (max_concurrency, False)
            exchange = Exchange(calls, context, timeout, retry, secrets, sink=sink, batch=batch)
            return (await self._requester.complete(exchange)).results()

        if context:
            session_id, turn = session_id or context.session_id, turn or context.turn
        read = dialects.read_reply(dialect, reply, stop_reason)
        answers = await run_reply(read, session_id, turn, execute, self.read_artifact)
        return dialects.format_of(dialect).write_answers(answers) if answers else []

    async def record_model_view(
        self, payload: object, *, session_id: str, turn: int, part: str = "request"
    ) -> ModelView | None:
        """Record what a model was sent: bytes as they are, anything else as JSON.

        It never raises. If the view cannot be recorded within 5 s, it logs why and returns None.
        """
        with views.never_raising():
            request = views.request(payload, session_id, turn, part)
            response = await self._requester.driver.unary("RecordModelView", request, views.TIMEOUT)
            return views.read(response, turn, part)
        return None

    async def list_model_views(self, session_id: str, *, part: str = "") -> list[ModelView]:
        request = pb.ListModelViewsRequest(session_id=session_id, part=part)
        stored = await self._requester.read_pages("ListModelViews", request, "views")
        return [read_view(view) for view in stored]

    async def read_artifact(self, artifact: Artifact | str) -> bytes:
        request = pb.ReadArtifactRequest(id=artifact if isinstance(artifact, str) else artifact.id)
        async with aclosing(self._requester.stream("ReadArtifact", request)) as chunks:
            return b"".join([chunk.data async for chunk in chunks])

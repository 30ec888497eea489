"""One tool call of an agent, from its first request, through an approval, to its result.

Every step is safe to repeat, because a framework repeats them all when it resumes. The code runs
on either client, so it keeps to the rules that `_shared.rpc.drivers` explains.

An application may edit a call's arguments between two resumes. The kernel refuses another input
under a key that it has, so the edit becomes the call's next revision, with the id "ID.1", "ID.2"
and so on. A revision is sent only once the one before it can no longer act, so at most one does.
"""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from toolkernel._agents.events import EventFeed
from toolkernel._client.call_rpcs import Operations
from toolkernel._client.dialects import media
from toolkernel._client.exchange import Exchange
from toolkernel._client.replies import CallReply, StoredCall
from toolkernel._client.sink import EventSink
from toolkernel._shared import exact_json
from toolkernel._shared.calls import Decision, ToolCall
from toolkernel._shared.context import ExecutionContext
from toolkernel._shared.errors import Refusal, RefusedError
from toolkernel._shared.results import Effect, Outcome, ToolResult

_WITHDRAWN = "the call was changed while it waited"
_TOO_LATE = (
    "This call was changed after it had already started with its earlier arguments, so the changed "
    "call was not run."
)


class AgentCall:
    """Interrupting a method that waits for the call cancels the call."""

    def __init__(
        self,
        kernel: Operations,
        approver: Operations | None,
        call: ToolCall,
        context: ExecutionContext,
        secrets: Mapping[str, str] | None,
    ) -> None:
        self._kernel = kernel
        self._approver = approver
        self._call = call
        self._first_id = call.id
        self._revision = 0
        self._context = context
        self._secrets = secrets
        self._events = EventFeed(kernel._requester)

    async def send(self, sink: EventSink | None = None) -> CallReply:
        """Run the call or attach to it. The reply has no result if the call awaits approval."""
        while True:
            try:
                reply = (await self._exchange(sink, through_approvals=False)).replies()[0]
            except RefusedError as error:
                if error.code is not Refusal.ALREADY_EXISTS:
                    raise
                if started := await self._withdraw():
                    return _too_late(started)
            else:
                # An edit may have restored the arguments of a revision that was withdrawn.
                did_nothing = reply.replayed and reply.result and reply.result.effect is Effect.NONE
                if not (did_nothing and await self._get(self._revision + 1)):
                    return reply
            self._move_to(self._revision + 1)

    async def find(self) -> StoredCall | None:
        """Turn to the call's latest revision and return it, or None if the call was never sent."""
        latest = await self._get(self._revision)
        while latest and (later := await self._get(self._revision + 1)):
            self._move_to(self._revision + 1)
            self._call, latest = replace(self._call, input_json=later.call.input_json), later
        if latest:  # The framework may know the tool by another name.
            self._call = replace(self._call, tool_name=latest.call.tool_name)
        return latest

    async def wait(self, sink: EventSink | None = None) -> ToolResult:
        """Like `send`, but this also waits for an approval to be decided."""
        return (await self._exchange(sink, through_approvals=True)).results()[0]

    async def approve(self, *, reason: str = "", actor: str = "") -> bool:
        """Approve the paused call. Return False if there is no approver's client to do it with."""
        if self._approver:
            await self._decide(self._approver, Decision.APPROVE, reason, actor)
        return self._approver is not None

    async def deny(self, *, reason: str = "", actor: str = "") -> None:
        """Deny the paused call. Without an approver it is cancelled, so that it can never run."""
        if self._approver:
            await self._decide(self._approver, Decision.DENY, reason, actor)
        else:
            await self.cancel(reason or "the user declined the call")

    async def cancel(self, reason: str) -> None:
        await self._kernel.cancel(self._call.id, session_id=self._call.session_id, reason=reason)

    async def images(self, result: ToolResult) -> list[media.Attachment]:
        """Return those of the result's images that a model can be shown."""
        unread = media.unread_media([result])
        read = {each: await self._kernel.read_artifact(each) for each in unread}
        return media.images(media.attachments(result, read))

    async def _withdraw(self) -> StoredCall | None:
        """Keep this revision from starting. If it is too late for that, return the revision."""
        stored = await self._get(self._revision)
        if stored and not stored.result and not stored.call.attempt:
            await self.cancel(_WITHDRAWN)
            stored = await self._get(self._revision)  # It may have started in the meantime.
        if stored and stored.result:
            return None if stored.result.effect is Effect.NONE else stored
        return stored if stored and stored.call.attempt else None

    async def _get(self, revision: int) -> StoredCall | None:
        try:
            return await self._kernel.get_call(self._id(revision), session_id=self._call.session_id)
        except RefusedError as error:
            if error.code is not Refusal.NOT_FOUND:
                raise
            return None

    def _id(self, revision: int) -> str:
        return f"{self._first_id}.{revision}" if revision else self._first_id

    def _move_to(self, revision: int) -> None:
        self._revision = revision
        self._call = replace(self._call, id=self._id(revision))

    async def _decide(
        self, approver: Operations, decision: Decision, reason: str, actor: str
    ) -> None:
        call = self._call
        try:
            await approver.decide(
                call.id, decision, session_id=call.session_id, reason=reason, actor=actor
            )
        except RefusedError as error:  # If it is too late, the call's result will say so.
            if error.code is not Refusal.FAILED_PRECONDITION:
                raise

    async def _exchange(self, sink: EventSink | None, *, through_approvals: bool) -> Exchange:
        terms = (self._context, None, None, self._secrets)
        exchange = Exchange([self._call], *terms, through_approvals=through_approvals)
        if sink and sink.listening():
            await self._events.complete(exchange, sink)
        else:
            await self._kernel._requester.complete(exchange)
        return exchange


def _too_late(started: StoredCall) -> CallReply:
    """Tell the model of the call that ran, in place of a result for the edit."""
    earlier = started.result
    ending = (
        f"The earlier call's result: {earlier.content}" if earlier else "That one has not ended."
    )
    effect = earlier.effect if earlier else Effect.POSSIBLE
    result = ToolResult(outcome=Outcome.FAILURE, effect=effect, content=f"{_TOO_LATE} {ending}")
    return CallReply(call=started.call, result=result, replayed=True)


def describe_approval(call: ToolCall) -> dict[str, Any]:
    """Return what a person needs in order to decide a call, as JSON that a framework can store."""
    assert call.approval
    defaults = call.approval.defaults_json
    return {
        "id": call.id,
        "session_id": call.session_id,
        "tool_name": call.tool_name,
        "input": _for_a_person(call.input_json.strip() or "{}"),
        **({"defaults": _for_a_person(defaults)} if defaults else {}),
        "reason": call.approval.reason,
        "expires_at": call.approval.expires_at.isoformat(),
    }


def _float_or_digits(text: str) -> float | str:
    """A framework or a browser would round a long number, so a person is shown it as a string."""
    number = exact_json.read_float(text)
    return text if type(number) is exact_json.ExactFloat else number


_for_a_person = msgspec.json.Decoder(float_hook=_float_or_digits).decode

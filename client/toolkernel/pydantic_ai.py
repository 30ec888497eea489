"""Gives the kernel's tools to a Pydantic AI agent.

It needs the extra `pydantic-ai`. A call's key comes from the conversation id and the timestamp that
are stored with the model's response, and from the call's id. A history that comes back from a
user interface has lost both. So each call records the timestamp in its metadata, and an answer to
an approval finds it there.

The adapter is a capability and not only a toolset, because Pydantic AI answers a denied call
without asking its toolset. The call would then stay paused at the kernel, where it could still be
approved and run after the model had been told that it did not.
"""

from __future__ import annotations

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import KW_ONLY, dataclass, field
from datetime import UTC
from typing import Any, TypeAlias

from pydantic_ai import (
    ApprovalRequired,
    BinaryContent,
    CallToolsNode,
    ModelMessage,
    ModelRequestNode,
    ModelResponse,
    RunContext,
    ToolCallPart,
    ToolDefinition,
    ToolFailed,
    ToolReturnPart,
)
from pydantic_ai.capabilities import AbstractCapability, AgentNode, NodeResult
from pydantic_ai.messages import CapabilityEvent
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool
from pydantic_core import SchemaValidator, core_schema

from toolkernel._agents.bridge import Bridge, ContextOption, SecretsOption, kernel_id, parameters
from toolkernel._agents.callbacks import call_back
from toolkernel._agents.calls import AgentCall, describe_approval
from toolkernel._client.aio import AsyncClient
from toolkernel._client.dialects.endings import is_last_call_cut
from toolkernel._client.sink import EventSink
from toolkernel._shared.calls import CallState
from toolkernel._shared.events import ToolProgress
from toolkernel._shared.results import Effect, ToolResult

__all__ = ["KernelTools", "ProgressEvent"]

_Run: TypeAlias = RunContext[Any]

# These keys of a call's metadata say where in the conversation it was made.
_MODEL_CALL = "pydantic_ai.call"
_USES = "pydantic_ai.uses_of_id"
_RESPONSE = "pydantic_ai.response"

# The kernel validates and repairs the input itself.
_ANY_INPUT = SchemaValidator(core_schema.any_schema())


@dataclass(kw_only=True)
class ProgressEvent(CapabilityEvent, namespace="toolkernel"):
    """A tool's report of its progress, in the run's event stream."""

    message: str
    fraction: float | None = None


@dataclass
class KernelTools(AbstractCapability[Any]):
    """The kernel's tools, for an agent's `capabilities`.

    `save` gets the history each time that it ends with a reply whose tools have yet to run. It may
    be async. `approver` decides the calls that deferred results answer. `context` and `secrets`
    are values, or functions of the `RunContext`. With `progress`, which needs the role `watch`, a
    tool's progress goes to the run's event stream.
    """

    kernel: AsyncClient
    _: KW_ONLY
    save: Callable[[list[ModelMessage]], object] | None = None
    approver: AsyncClient | None = None
    context: ContextOption[_Run] = None
    secrets: SecretsOption[_Run] = field(default=None, repr=False)
    progress: bool = True

    def __post_init__(self) -> None:
        bridge = Bridge(AsyncClient, self.kernel, self.approver, self.context, self.secrets)
        self._toolset = _Toolset(bridge, self.progress)

    def get_toolset(self) -> AbstractToolset[Any]:
        return self._toolset

    async def before_node_run(self, ctx: _Run, *, node: AgentNode[Any]) -> AgentNode[Any]:
        # A run that resumes with deferred results has a history that is already stored.
        is_new_reply = isinstance(node, CallToolsNode) and node.tool_call_results is None
        if self.save and is_new_reply and _last_response(ctx).tool_calls:
            await call_back(self.save, list(ctx.messages))
        return node

    async def after_node_run(
        self, ctx: _Run, *, node: AgentNode[Any], result: NodeResult[Any]
    ) -> NodeResult[Any]:
        if isinstance(node, CallToolsNode):
            # The tools' results are in the next request or, if the run ends here, in the history.
            message = result.request if isinstance(result, ModelRequestNode) else ctx.messages[-1]
            for part in message.parts:
                if isinstance(part, ToolReturnPart) and part.outcome == "denied":
                    await self._toolset.pass_on_denial(ctx, part)
        return result


class _Toolset(AbstractToolset[Any]):
    def __init__(self, bridge: Bridge[_Run], progress: bool) -> None:
        self._bridge = bridge
        self._progress = progress

    @property
    def id(self) -> None:
        return None

    async def get_tools(self, ctx: _Run) -> dict[str, ToolsetTool[Any]]:
        return {
            spec.alias: ToolsetTool(
                toolset=self,
                tool_def=ToolDefinition(
                    name=spec.alias,
                    description=spec.description,
                    parameters_json_schema=parameters(spec),
                ),
                max_retries=ctx.max_retries,
                args_validator=_ANY_INPUT,
            )
            for spec in await self._bridge.kernel.list_tools()
        }

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: _Run, tool: ToolsetTool[Any]
    ) -> Any:
        id = ctx.tool_call_id or ""
        call = await self._call(ctx, name, tool_args, id, is_answered=ctx.tool_call_approved)
        async with self._progress_sink(ctx) as sink:
            reply = await call.send(sink)
            result = reply.result
            if result is None:
                # An approval that came before the kernel had asked was for another question.
                is_approved = ctx.tool_call_approved and reply.replayed
                details = ctx.tool_call_metadata or {}
                if not (is_approved and await call.approve(actor=str(details.get("actor", "")))):
                    raise ApprovalRequired(describe_approval(reply.call))
                result = await call.wait(sink)
        if not result.is_success:
            raise ToolFailed(result.content)  # ModelRetry would end the run at a second failure.
        return await _content(call, result)

    async def pass_on_denial(self, ctx: _Run, part: ToolReturnPart) -> None:
        """End a denied call at the kernel. If it was approved elsewhere first, correct `part`."""
        asked = _asked(ctx, part.tool_call_id)
        input = asked.args if asked else None
        call = await self._call(ctx, part.tool_name, input, part.tool_call_id, is_answered=True)
        stored = await call.find()
        if stored and stored.call.state is CallState.AWAITING_APPROVAL:
            await call.deny(reason=part.model_response_str())
            stored = await call.find()
        if stored is None:  # It is a local tool's call, or was never sent.
            return
        result = stored.result or await call.wait()
        if result.effect is not Effect.NONE:
            part.content = await _content(call, result)
            part.outcome = "success" if result.is_success else "failed"

    async def _call(
        self,
        ctx: _Run,
        name: str,
        input: Mapping[str, Any] | str | None,
        call_id: str,
        *,
        is_answered: bool,
    ) -> AgentCall:
        response, asked = _last_response(ctx), _asked(ctx, call_id)
        origin = {
            _MODEL_CALL: kernel_id(asked.tool_name if asked else name, call_id),
            _USES: str(_uses_of_id(ctx, call_id)),
            _RESPONSE: _reply_id(response),
        }
        if is_answered and response.conversation_id is None:  # It is from a user interface.
            origin = await self._origin_of_paused_call(ctx, origin) or origin
        return self._bridge.call(
            ctx,
            name,
            _as_the_model_wrote(input, asked),
            session_id=_conversation(ctx),
            reply_id=origin[_RESPONSE],
            call_id=call_id,
            is_cut_short=_is_cut_short(response, call_id),
            metadata=origin,
        )

    async def _origin_of_paused_call(
        self, ctx: _Run, wanted: Mapping[str, str]
    ) -> dict[str, str] | None:
        """Find the call that an answer is for, even if an earlier answer has ended it.

        Some providers use an id again. The count of its uses then keeps an answer that is sent
        twice from reaching a later call. Trimming can change that count, and then the newest wins.
        """
        session_id = self._bridge.context(ctx, _conversation(ctx)).session_id
        newest, token = None, ""
        while True:
            page = await self._bridge.kernel.list_calls(session_id=session_id, page_token=token)
            for call in page.calls:
                if call.approval and call.metadata.get(_MODEL_CALL) == wanted[_MODEL_CALL]:
                    if call.metadata[_USES] == wanted[_USES]:
                        return dict(call.metadata)
                    newest = newest or dict(call.metadata)
            if not (token := page.next_page_token):
                return newest

    @asynccontextmanager
    async def _progress_sink(self, ctx: _Run) -> AsyncIterator[EventSink]:
        """A sink's handler cannot await, so a task emits each event. The tasks start in order."""
        emitting: list[asyncio.Task[ProgressEvent]] = []

        def emit(event: ToolProgress) -> None:
            report = ProgressEvent(message=event.message, fraction=event.fraction)
            emitting.append(asyncio.create_task(ctx.emit(report)))

        sink = EventSink()
        if self._progress:
            sink.on(ToolProgress, emit)
        try:
            yield sink
        finally:
            await asyncio.gather(*emitting)


def _last_response(ctx: _Run) -> ModelResponse:
    return next(each for each in reversed(ctx.messages) if isinstance(each, ModelResponse))


def _asked(ctx: _Run, call_id: str) -> ToolCallPart | None:
    calls = _last_response(ctx).tool_calls
    return next((call for call in calls if call.tool_call_id == call_id), None)


def _as_the_model_wrote(
    input: Mapping[str, Any] | str | None, asked: ToolCallPart | None
) -> Mapping[str, Any] | str | None:
    """Prefer the model's text, which has every digit, unless the input has been edited since."""
    text = asked.args if asked else None
    with suppress(ValueError):
        if isinstance(text, str) and json.loads(text) == input:
            return text
    return input


def _uses_of_id(ctx: _Run, call_id: str) -> int:
    parts = (part for message in ctx.messages for part in message.parts)
    return sum(isinstance(part, ToolCallPart) and part.tool_call_id == call_id for part in parts)


def _is_cut_short(response: ModelResponse, call_id: str) -> bool:
    """Pydantic AI notices half of a JSON text, but not a blank one, or a half that was parsed."""
    last = response.parts[-1]
    if not isinstance(last, ToolCallPart) or last.tool_call_id != call_id:
        return False
    reason = response.finish_reason or response.state  # A broken stream leaves only its state.
    return is_last_call_cut(last.args, reason)


def _conversation(ctx: _Run) -> str:
    """A history that comes back from a user interface has lost its responses' conversation ids."""
    return _last_response(ctx).conversation_id or ctx.conversation_id or ""


def _reply_id(response: ModelResponse) -> str:
    """Every response has the microsecond of its arrival, but only some providers give an id."""
    return response.timestamp.astimezone(UTC).isoformat()


async def _content(call: AgentCall, result: ToolResult) -> str | list[str | BinaryContent]:
    images = [
        BinaryContent(image.data, media_type=image.media_type)
        for image in await call.images(result)
    ]
    return [result.content, *images] if images else result.content

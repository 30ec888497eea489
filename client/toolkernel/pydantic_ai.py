"""Gives the kernel's tools to a Pydantic AI agent.

It needs the extra `pydantic-ai`. A call's key comes from the conversation id and the timestamp that
are stored with the model's response, and from the call's id.

The adapter is a capability and not only a toolset, because Pydantic AI answers a denied call
without asking its toolset. The call would then stay paused at the kernel, where it could still be
approved and run after the model had been told that it did not.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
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
from toolkernel._client.sink import EventSink
from toolkernel._shared.calls import CallState
from toolkernel._shared.errors import Refusal, RefusedError
from toolkernel._shared.events import ToolProgress
from toolkernel._shared.results import Effect, ToolResult

__all__ = ["KernelTools", "ProgressEvent"]

_Run: TypeAlias = RunContext[Any]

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
        call = self._call(ctx, name, tool_args, ctx.tool_call_id or "")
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
        response = _last_response(ctx)
        session_id = self._bridge.context(ctx, _conversation(ctx)).session_id
        id = kernel_id(_reply_id(response), part.tool_call_id)
        try:
            stored = await self._bridge.kernel.get_call(id, session_id=session_id)
        except RefusedError as error:
            if error.code is Refusal.NOT_FOUND:  # It is a local tool's call, or was never sent.
                return
            raise
        asked = next(each for each in response.tool_calls if each.tool_call_id == part.tool_call_id)
        call = self._call(ctx, stored.call.tool_name, asked.args, part.tool_call_id)
        if stored.call.state is CallState.AWAITING_APPROVAL:
            await call.deny(reason=part.model_response_str())
        result = stored.result or await call.wait()
        if result.effect is not Effect.NONE:
            part.content = await _content(call, result)
            part.outcome = "success" if result.is_success else "failed"

    def _call(
        self, ctx: _Run, name: str, input: Mapping[str, Any] | str | None, call_id: str
    ) -> AgentCall:
        return self._bridge.call(
            ctx,
            name,
            input,
            session_id=_conversation(ctx),
            reply_id=_reply_id(_last_response(ctx)),
            call_id=call_id,
        )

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

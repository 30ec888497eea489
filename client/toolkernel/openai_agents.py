"""Gives the kernel's tools to an agent of the OpenAI Agents SDK.

It needs the extra `openai-agents`. A call's key comes from the ids that the provider gave the call
and its response. `usage.requests` is not used, because it counts requests and is not a turn.

Two facts about the SDK shape this module:

- It asks whether a call needs approval before it runs the tool's guardrails. So that question is
  answered with Preview, and the call is sent only when the SDK invokes the tool. A call that had
  been sent earlier could run, or be approved elsewhere, although a guardrail then blocks it.
- A run's state can be saved only at an interruption. So under `run`, every call of a kernel's tool
  interrupts. `run` saves the state, and then lets the calls that need no person go on. It saves
  before it approves them, so a saved approval of an unfinished call is always a person's.
"""

import logging
import warnings
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeAlias

from agents import (
    Agent,
    FunctionTool,
    RunContextWrapper,
    Runner,
    RunResult,
    RunResultStreaming,
    RunState,
    StreamEvent,
    ToolApprovalItem,
    ToolOutputImage,
    ToolOutputText,
    TResponseInputItem,
    UserError,
)
from agents.models.fake_id import FAKE_RESPONSES_ID
from agents.tool_context import ToolContext

from toolkernel._agents.bridge import Bridge, ContextOption, SecretsOption, parameters
from toolkernel._agents.callbacks import call_back
from toolkernel._agents.calls import AgentCall
from toolkernel._client.aio import AsyncClient
from toolkernel._client.dialects.endings import shows_its_end
from toolkernel._client.replies import Verdict
from toolkernel._client.sink import EventSink
from toolkernel._shared.calls import ToolCall, ToolSpec

__all__ = ["load_tools", "run"]

_log = logging.getLogger("toolkernel")

_Run: TypeAlias = RunContextWrapper[Any]
_Input: TypeAlias = str | list[TResponseInputItem] | RunState[Any]

# Under `run`, this holds the ids of the calls that `run` has approved without asking a person.
_unasked: ContextVar[set[str | None] | None] = ContextVar("toolkernel_unasked", default=None)


async def load_tools(
    kernel: AsyncClient,
    *,
    approver: AsyncClient | None = None,
    context: ContextOption[_Run] = None,
    secrets: SecretsOption[_Run] = None,
    sink: EventSink | None = None,
) -> list[FunctionTool]:
    """Return the kernel's tools, for an agent's `tools`.

    `approver` decides the calls that a run's state approves. `context` and `secrets` are values, or
    functions of the `RunContextWrapper`. The SDK has no event for progress, so `sink` gets each
    call's events.
    """
    bridge = Bridge(AsyncClient, kernel, approver, context, secrets)
    return [
        FunctionTool(
            name=spec.alias,
            description=spec.description,
            params_json_schema=parameters(spec),
            # Strict mode takes only a subset of JSON Schema, and the kernel validates anyway.
            strict_json_schema=False,
            needs_approval=_NeedsApproval(bridge, spec.alias),
            on_invoke_tool=_Invoke(bridge, spec, sink),
        )
        for spec in await kernel.list_tools()
    ]


async def run(
    agent: Agent[Any],
    input: _Input,
    *,
    save: Callable[[RunState[Any]], object],
    on_event: Callable[[StreamEvent], object] | None = None,
    **options: Any,
) -> RunResult | RunResultStreaming:
    """Run like `Runner.run`, and call `save` with the run's state before a kernel's tool starts.

    After a crash, pass the last saved state as `input`. With `on_event` the run is streamed, and
    that function gets each event. Either function may be async. `options` go to the `Runner`.
    """
    unasked: set[str | None] = set()
    token = _unasked.set(unasked)
    try:
        if isinstance(input, RunState):  # It may hold a person's new decisions.
            await call_back(save, input)
            await _withdraw_rejected(input)
        while True:
            result = await _run_to_interruption(agent, input, on_event, options)
            if not result.interruptions:
                return result
            input = result.to_state()
            await call_back(save, input)
            wrapper = result.context_wrapper
            ready = [item for item in result.interruptions if await _needs_nobody(item, wrapper)]
            if not ready:
                return result
            for item in ready:
                unasked.add(item.call_id)
                input.approve(item)
    finally:
        _unasked.reset(token)


class _NeedsApproval:
    def __init__(self, bridge: Bridge[_Run], tool_name: str) -> None:
        self._bridge = bridge
        self._tool_name = tool_name

    async def __call__(self, wrapper: _Run, arguments: dict[str, Any], call_id: str) -> bool:
        return _unasked.get() is not None or await self.would_ask(wrapper, arguments)

    async def would_ask(self, wrapper: _Run, arguments: dict[str, Any] | str | None) -> bool:
        call = ToolCall.of(self._tool_name, arguments)
        preview = await self._bridge.kernel.preview(call, context=self._bridge.context(wrapper))
        return preview.verdict is Verdict.ASK


class _Invoke:
    def __init__(self, bridge: Bridge[_Run], spec: ToolSpec, sink: EventSink | None) -> None:
        self._bridge = bridge
        self._tool_name = spec.alias
        schema = parameters(spec)
        is_open = schema.get("additionalProperties", False) is not False
        self._takes_input = is_open or bool(schema.get("properties"))
        self._sink = sink

    async def __call__(self, ctx: ToolContext[Any], arguments: str) -> Any:
        if _unasked.get() is not None and _approval_of(ctx) is None:
            warnings.warn(
                f"The run was not saved before {self._tool_name!r} started, because its "
                "needs_approval was replaced. Ask for approval with a rule of the kernel instead.",
                stacklevel=1,
            )
        call = self._call(ctx, arguments, ctx.tool_call, ctx.tool_call_id)
        reply = await call.send(self._sink)
        result = reply.result
        if result is None:
            # A tool that has been invoked cannot interrupt the run, so it can only wait.
            if not (_is_approved_by_a_person(ctx) and await call.approve()):
                message = "The call %s of %r in the session %r waits to be approved elsewhere."
                _log.warning(message, reply.call.id, self._tool_name, reply.call.session_id)
            result = await call.wait(self._sink)
        images = [ToolOutputImage(image_url=image.data_url) for image in await call.images(result)]
        return [ToolOutputText(text=result.content), *images] if images else result.content

    async def withdraw(self, wrapper: _Run, item: ToolApprovalItem) -> None:
        call = self._call(wrapper, item.arguments, item.raw_item, item.call_id or "")
        await call.find()
        await call.cancel("the user declined the call")

    def _call(self, wrapper: _Run, arguments: str | None, item: object, id: str) -> AgentCall:
        # The SDK drops the finish reason of Chat Completions, so blank arguments may be cut ones.
        is_whole = shows_its_end(arguments) or getattr(item, "status", None) == "completed"
        return self._bridge.call(
            wrapper,
            self._tool_name,
            arguments,
            reply_id=_reply_id(item, id),
            call_id=id,
            is_cut_short=self._takes_input and not is_whole,
        )


def _reply_id(item: object, call_id: str) -> str:
    """The Responses API gives the call's item an id. Chat Completions gives only the reply one."""
    if (id := getattr(item, "id", None)) and id != FAKE_RESPONSES_ID:
        return str(id)
    if response_id := (getattr(item, "provider_data", None) or {}).get("response_id"):
        return str(response_id)
    raise UserError(
        f"The call {call_id!r} cannot have a key, because the model gave no id to its item or to "
        "its response. Have the model set the item's `id`."
    )


def _approval_of(ctx: ToolContext[Any]) -> bool | None:
    return ctx.is_tool_approved(ctx.qualified_tool_name, ctx.tool_call_id)


def _is_approved_by_a_person(ctx: ToolContext[Any]) -> bool:
    return _approval_of(ctx) is True and ctx.tool_call_id not in (_unasked.get() or ())


def _tool_of(item: ToolApprovalItem) -> FunctionTool | None:
    tools = (tool for tool in item.agent.tools if isinstance(tool, FunctionTool))
    return next((tool for tool in tools if tool.qualified_name == item.qualified_name), None)


async def _withdraw_rejected(state: RunState[Any]) -> None:
    """The SDK answers a rejected call itself, but an earlier resume may have sent it."""
    wrapper = state._context  # A state has no public way to read its decisions.
    for item in state.get_interruptions():
        if not (wrapper and (tool := _tool_of(item))):
            continue
        is_rejected = wrapper.is_tool_approved(tool.qualified_name, item.call_id or "") is False
        if is_rejected and isinstance(tool.on_invoke_tool, _Invoke):
            await tool.on_invoke_tool.withdraw(wrapper, item)


async def _needs_nobody(item: ToolApprovalItem, wrapper: _Run) -> bool:
    """Return whether the call interrupted the run only so that the state could be saved."""
    tool = _tool_of(item)
    check = tool.needs_approval if tool else None  # An application may have put its own here.
    return isinstance(check, _NeedsApproval) and not await check.would_ask(wrapper, item.arguments)


async def _run_to_interruption(
    agent: Agent[Any],
    input: _Input,
    on_event: Callable[[StreamEvent], object] | None,
    options: dict[str, Any],
) -> RunResult | RunResultStreaming:
    if on_event is None:
        return await Runner.run(agent, input, **options)
    result = Runner.run_streamed(agent, input, **options)
    try:
        async for event in result.stream_events():
            await call_back(on_event, event)
    except BaseException:  # The run is a task of its own, and would go on without its reader.
        result.cancel()
        raise
    return result

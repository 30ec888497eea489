"""Gives the kernel's tools to LangGraph's `ToolNode` and to LangChain's `create_agent`.

It needs the extra `langgraph`. A call's key comes from the thread, the AI message's id and the
call's id. `langgraph_step` is not used, because it changes on a resume.

LangGraph matches resume values to interrupts by their order within a task. So a call that pauses
must be alone in its task, or it could take the answer that a person gave to another call.
`create_agent` arranges that itself, and `tools_condition` does it for a graph of your own.
"""

import asyncio
import logging
import warnings
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, TypeAlias

import msgspec
from langchain_core.messages import AIMessage, AnyMessage, ToolMessage
from langchain_core.tools import BaseTool
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Send, interrupt

from toolkernel._agents.bridge import Bridge, ContextOption, SecretsOption, parameters
from toolkernel._agents.calls import AgentCall, describe_approval
from toolkernel._client.aio import AsyncClient
from toolkernel._client.blocking import Client
from toolkernel._client.dialects.endings import is_normal_end
from toolkernel._client.replies import CallReply
from toolkernel._client.sink import EventSink
from toolkernel._shared.calls import ToolSpec
from toolkernel._shared.errors import KernelError
from toolkernel._shared.events import ToolProgress
from toolkernel._shared.results import ToolResult
from toolkernel._shared.rpc.drivers import run_blocking

__all__ = ["aload_tools", "load_tools", "tools_condition"]

_log = logging.getLogger("toolkernel")

_Runtime: TypeAlias = ToolRuntime[Any, Any]

# A message's stop reason is under the first of these keys that its provider's integration sets.
_STOP_REASON_KEYS = (
    "normalized_finish_reason",
    "finish_reason",
    "stop_reason",
    "stopReason",
    "done_reason",
)
_USE_OUR_CONDITION = "Route to the tool node with toolkernel.langgraph.tools_condition."


def load_tools(
    kernel: Client,
    *,
    approver: Client | None = None,
    context: ContextOption[_Runtime] = None,
    secrets: SecretsOption[_Runtime] = None,
    progress: bool = True,
    messages_key: str = "messages",
) -> list[BaseTool]:
    """Return the kernel's tools, for a graph that is run with `invoke` or with `ainvoke`.

    `approver` decides the calls that a resume answers. `context` and `secrets` are values, or
    functions of the `ToolRuntime`. With `progress`, which needs the role `watch`, a tool's progress
    goes to the "custom" stream. `messages_key` is where the graph's state keeps its messages.
    """
    runner = _Runner(Bridge(Client, kernel, approver, context, secrets), progress, messages_key)
    return [_tool(_BlockingTool, spec, runner) for spec in kernel.list_tools()]


async def aload_tools(
    kernel: AsyncClient,
    *,
    approver: AsyncClient | None = None,
    context: ContextOption[_Runtime] = None,
    secrets: SecretsOption[_Runtime] = None,
    progress: bool = True,
    messages_key: str = "messages",
) -> list[BaseTool]:
    """Like `load_tools`, for `ainvoke` alone. A running call then holds no thread."""
    bridge = Bridge(AsyncClient, kernel, approver, context, secrets)
    runner = _Runner(bridge, progress, messages_key)
    return [_tool(_AsyncTool, spec, runner) for spec in await kernel.list_tools()]


def tools_condition(
    state: Any, *, node: str = "tools", messages_key: str = "messages"
) -> list[Send] | Literal["__end__"]:
    """Route like LangGraph's function of this name, but send each call as a task of its own."""
    calls = getattr(_messages(state, messages_key)[-1], "tool_calls", ())
    return [Send(node, [call]) for call in calls] or "__end__"


class _Answer(msgspec.Struct, forbid_unknown_fields=True):
    """A resume value. Unknown fields are refused, so that edited arguments are never ignored."""

    approved: bool
    reason: str = ""
    actor: str = ""


class _Runner:
    """Runs the calls of one kernel's tools, on either client."""

    def __init__(self, bridge: Bridge[_Runtime], progress: bool, messages_key: str) -> None:
        self._bridge = bridge
        self._progress = progress
        self._messages_key = messages_key

    def call(self, name: str, input: Mapping[str, Any], runtime: _Runtime) -> AgentCall:
        _warn_of_unsafe_settings(runtime)
        reply = self._reply(runtime)
        if not reply.id:
            raise ValueError(
                f"The AI message that calls {name!r} has no id, so the call cannot have a key. "
                "Keep the messages with the reducer add_messages, which gives each one an id."
            )
        return self._bridge.call(
            runtime,
            name,
            input,
            session_id=str(runtime.config.get("configurable", {}).get("thread_id", "")),
            reply_id=reply.id,
            call_id=runtime.tool_call_id or "",
            is_cut_short=_is_cut_short(reply, runtime.tool_call_id),
        )

    async def run(self, name: str, call: AgentCall, runtime: _Runtime) -> ToolMessage:
        sink = _progress_sink(runtime) if self._progress else None
        reply = await call.send(sink)
        result = reply.result
        if result is None:
            if not self._may_interrupt(runtime):
                raise RuntimeError(
                    f"The call {reply.call.id} of {name!r} awaits approval, but it cannot pause "
                    f"in a task that it shares with other calls. {_USE_OUR_CONDITION}"
                )
            result = await _ask(call, reply, runtime, sink)
        elif reply.replayed and reply.call.approval and self._may_interrupt(runtime):
            _take_answers(None)  # A subgraph's next interrupt would take an answer that was left.
        images = [
            {"type": "image", "base64": image.base64, "mime_type": image.media_type}
            for image in await call.images(result)
        ]
        return ToolMessage(
            [{"type": "text", "text": result.content}, *images] if images else result.content,
            name=name,
            tool_call_id=runtime.tool_call_id,
            status="success" if result.is_success else "error",
        )

    def _may_interrupt(self, runtime: _Runtime) -> bool:
        return _has_own_task(runtime) or len(self._reply(runtime).tool_calls) == 1

    def _reply(self, runtime: _Runtime) -> AIMessage:
        """Return the message that made the call. Earlier ones may have used the same call id."""
        for message in reversed(_messages(runtime.state, self._messages_key)):
            if isinstance(message, AIMessage) and any(
                call["id"] == runtime.tool_call_id for call in message.tool_calls
            ):
                return message
        raise ValueError(
            f"No AI message in the state's {self._messages_key!r} made the call "
            f"{runtime.tool_call_id!r}, so the call cannot have a key."
        )


async def _ask(
    call: AgentCall, reply: CallReply, runtime: _Runtime, sink: EventSink | None
) -> ToolResult:
    """Act on the latest resume value, or interrupt the graph if that does not decide the call."""
    values, pause = _take_answers(
        {"tool_call_id": runtime.tool_call_id, **describe_approval(reply.call)}
    )
    if not values:
        raise pause
    # LangGraph has stored the value, so an error here would fail every later resume too.
    ignored = "The resume value for the call %s is ignored, and it asks again: %s"
    if not reply.replayed:
        cause = "the call is new, because it was edited or the model shares a node with its tools"
        _log.warning(ignored, reply.call.id, cause)
        raise pause
    try:
        latest = values[-1]
        answer = _Answer(latest) if isinstance(latest, bool) else msgspec.convert(latest, _Answer)
    except msgspec.ValidationError as error:
        _log.warning(ignored, reply.call.id, error)
        raise pause from None
    if not answer.approved:
        await call.deny(reason=answer.reason, actor=answer.actor)
    elif not await call.approve(reason=answer.reason, actor=answer.actor):
        raise pause
    return await call.wait(sink)


def _take_answers(question: object) -> tuple[list[Any], GraphInterrupt]:
    """Return all of the task's resume values, oldest first, and the exception that asks again."""
    values = []
    try:
        while True:
            values.append(interrupt(question))
    except GraphInterrupt as pause:
        return values, pause


class _AsyncTool(BaseTool):
    """A `StructuredTool` would not do, because it takes an argument named `config` for itself."""

    runner: _Runner

    @property
    def coroutine(self) -> Callable[..., Awaitable[ToolMessage]]:
        """`ToolNode` reads this function's annotations to learn that it must pass the runtime."""
        return self._arun

    def _run(self, /, *, toolkernel_runtime: _Runtime, **input: Any) -> ToolMessage:
        raise TypeError("Tools from aload_tools need ainvoke. For invoke, use load_tools.")

    async def _arun(self, /, *, toolkernel_runtime: _Runtime, **input: Any) -> ToolMessage:
        call = self.runner.call(self.name, input, toolkernel_runtime)
        return await self.runner.run(self.name, call, toolkernel_runtime)


class _BlockingTool(_AsyncTool):
    def _run(self, /, *, toolkernel_runtime: _Runtime, **input: Any) -> ToolMessage:
        call = self.runner.call(self.name, input, toolkernel_runtime)
        return run_blocking(self.runner.run(self.name, call, toolkernel_runtime))

    async def _arun(self, /, *, toolkernel_runtime: _Runtime, **input: Any) -> ToolMessage:
        call = self.runner.call(self.name, input, toolkernel_runtime)
        try:
            return await asyncio.to_thread(
                lambda: run_blocking(self.runner.run(self.name, call, toolkernel_runtime))
            )
        except asyncio.CancelledError:  # The thread cannot be interrupted. It ends with its call.
            with suppress(KernelError):
                await asyncio.to_thread(run_blocking, call.cancel("the caller was interrupted"))
            raise


def _tool(tool_type: type[_AsyncTool], spec: ToolSpec, runner: _Runner) -> BaseTool:
    schema = parameters(spec)
    return tool_type(
        name=spec.alias, description=spec.description, args_schema=schema, runner=runner
    )


def _messages(state: Any, key: str) -> Sequence[AnyMessage]:
    if isinstance(state, list):
        return state
    found: Sequence[AnyMessage] = (
        state.get(key, ()) if isinstance(state, Mapping) else getattr(state, key, ())
    )
    return found


def _is_cut_short(reply: AIMessage, call_id: str | None) -> bool:
    """LangChain parses even half of a streamed input, so only the stop reason shows a cut."""
    if reply.tool_calls[-1]["id"] != call_id:
        return False
    metadata = reply.response_metadata
    if metadata.get("status") == "incomplete":  # This is how OpenAI's Responses API says it.
        return True
    reason = next(filter(None, map(metadata.get, _STOP_REASON_KEYS)), None)
    return isinstance(reason, str) and not is_normal_end(reason)


def _progress_sink(runtime: _Runtime) -> EventSink:
    def write(event: ToolProgress) -> None:
        runtime.stream_writer(
            {
                "type": "toolkernel.progress",
                "tool_call_id": runtime.tool_call_id,
                "message": event.message,
                "fraction": event.fraction,
            }
        )

    sink = EventSink()
    sink.on(ToolProgress, write)
    return sink


def _has_own_task(runtime: _Runtime) -> bool:
    return "__pregel_push" in runtime.config.get("metadata", {}).get("langgraph_triggers", ())


def _warn_of_unsafe_settings(runtime: _Runtime) -> None:
    """These are only warnings, because they rest on names that LangGraph keeps private."""
    settings = runtime.config.get("configurable", {})
    if not settings.get("__pregel_checkpointer"):
        return
    if settings.get("__pregel_durability") != "sync":
        warnings.warn(
            'Run the graph with durability="sync". Without it a tool can start before the '
            "model's reply is stored, and can run again after a crash.",
            stacklevel=1,
        )
    if not _has_own_task(runtime):
        warnings.warn(
            f"Parallel calls cannot pause for approval in this graph. {_USE_OUR_CONDITION}",
            stacklevel=1,
        )

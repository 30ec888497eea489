"""The `python` executor."""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Mapping, Sequence
from concurrent.futures import Future
from contextvars import copy_context
from functools import partial
from typing import Any

import pydantic
from pydantic import Field

from toolkernel import ExecutionContext, ToolCall, ToolResult
from toolkernel_server.calls.packaging import output_limits
from toolkernel_server.config.settings import Count, Section, parse, resolve_settings
from toolkernel_server.errors import ConfigError
from toolkernel_server.executors import user_modules
from toolkernel_server.executors.host import BuiltinTool, Capacity, Host
from toolkernel_server.executors.loading import load_module
from toolkernel_server.executors.protocol import ToolDefinition
from toolkernel_server.executors.python import messages
from toolkernel_server.executors.python.functions import ToolFunction, find_functions
from toolkernel_server.executors.python.handle import Worker, WorkerStartError
from toolkernel_server.executors.python.pool import WorkerPool

_Running = Coroutine[Any, Any, ToolResult]
_Runner = Callable[[ToolCall, ExecutionContext], _Running]


class _Options(Section):
    module: str
    env: dict[str, str] = Field(default_factory=dict)
    min_workers: Count = 1
    max_workers: Count = 32
    max_threads: Count = 64


class PythonExecutor:
    def __init__(self, options: Mapping[str, Any], host: Host) -> None:
        settings = parse(_Options, options)
        functions = find_functions(load_module(settings.module, host.base_dir))
        if not functions:
            raise ConfigError(f"{settings.module} has no function that is marked with @tool")
        self._in_workers: list[str] = []
        limits = output_limits(host.limits)
        load = messages.Load(
            limits, settings.module, str(host.base_dir), self._in_workers, user_modules.sources()
        )
        start_worker = partial(Worker.start, host.spawner, load, settings.env)
        self._pool = WorkerPool(start_worker, settings.min_workers, settings.max_workers)
        self._opened = False

        capacities = {
            "process": Capacity(settings.max_workers),
            "thread": Capacity(settings.max_threads),
        }
        self._tools: list[ToolDefinition] = []
        self._runners: dict[str, _Runner] = {}
        for name, function in functions.items():
            isolation = resolve_settings(name, function.mark.settings, host.overrides).isolation
            isolation = isolation or ("inline" if function.is_async else "process")
            self._tools.append(_define(name, function, capacities.get(isolation)))
            if isolation == "process":
                self._in_workers.append(name)
                self._runners[name] = self._pool.run
            else:
                run = _run_inline if isolation == "inline" else _run_on_thread
                self._runners[name] = partial(run, function)

    async def list_tools(self) -> Sequence[ToolDefinition]:
        if self._in_workers and not self._opened:
            self._opened = True
            try:
                await self._pool.open()
            except (WorkerStartError, OSError) as error:
                raise ConfigError(
                    f"a worker process could not start: {error}. Workers get a minimal "
                    "environment; pass variables to them with the executor's `env`"
                ) from None
        return self._tools

    def execute(self, call: ToolCall, context: ExecutionContext) -> _Running:
        return self._runners[call.tool_name](call, context)

    async def reach(self) -> str | None:
        return self._pool.fault

    async def close(self) -> None:
        await self._pool.close()


def _define(name: str, function: ToolFunction, capacity: Capacity | None) -> ToolDefinition:
    try:
        input_schema = function.pydantic.input_schema()
    except pydantic.PydanticUserError as error:
        cause = error.message.split(". ")[0]
        raise ConfigError(f"the signature of {name!r} has no JSON Schema: {cause}") from None
    return BuiltinTool(
        name=name,
        description=function.description,
        input_schema=input_schema,
        output_schema=function.pydantic.output_schema(),
        settings=function.mark.settings,
        capacity=capacity,
    )


def _run_inline(function: ToolFunction, call: ToolCall, context: ExecutionContext) -> _Running:
    if function.is_async:
        return function.call_async(call.input, context)
    return _run_blocking_the_loop(function, call, context)


async def _run_blocking_the_loop(
    function: ToolFunction, call: ToolCall, context: ExecutionContext
) -> ToolResult:
    return function.call(call.input, context)


async def _run_on_thread(
    function: ToolFunction, call: ToolCall, context: ExecutionContext
) -> ToolResult:
    outcome: Future[ToolResult | None] = Future()
    # A future cannot carry StopIteration. It would also form a cycle with the traceback, and so
    # keep the attempt's spool on disk until the next garbage collection.
    raised: list[BaseException] = []

    def run() -> None:
        try:
            if function.is_async:
                outcome.set_result(asyncio.run(function.call_async(call.input, context)))
            else:
                outcome.set_result(function.call(call.input, context))
        except BaseException as error:
            raised.append(error)
            outcome.set_result(None)

    # The thread is a daemon, so that a tool which never stops cannot keep the server from exiting.
    name = f"tool-{call.tool_name}"
    threading.Thread(target=copy_context().run, args=[run], name=name, daemon=True).start()
    ended = asyncio.wrap_future(outcome)
    try:
        result = await asyncio.shield(ended)
    except asyncio.CancelledError:
        # A thread cannot be killed. While it lives it keeps its slot, and holds off any retry.
        result = await asyncio.shield(ended)
    if result is None:
        raise raised.pop()
    return result

"""The `python` executor.

A worker imports the module first and describes its tools, so a module that crashes or hangs cannot
take the server down. That worker then stays on as the first of the pool. The server imports the
module too only if one of its tools runs there.

Tools that keep state in their process have a second pool, of one worker, unless the config sets
`max_workers`.

With a sandbox or affinity there is no pool. Each call runs in a worker of its workspace or session.
Tools that keep state run one at a time there too, so they always find the same worker idle.
"""

import asyncio
import logging
import threading
from collections.abc import Callable, Coroutine, Mapping, Sequence
from concurrent.futures import Future
from contextvars import copy_context
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace
from pydantic import Field

from toolkernel import ToolCall, ToolResult
from toolkernel_server.calls.packaging import output_limits
from toolkernel_server.calls.residence import Residence
from toolkernel_server.config.environment import export, own_environment
from toolkernel_server.config.settings import Count, parse, resolve_settings
from toolkernel_server.errors import ConfigError
from toolkernel_server.executors import user_modules
from toolkernel_server.executors.dedicated import NOBODY, DedicatedOptions, Owner
from toolkernel_server.executors.host import BuiltinTool, Capacity, Host
from toolkernel_server.executors.loading import add_to_path, load_module
from toolkernel_server.executors.log_relay import with_scrubbed_log
from toolkernel_server.executors.protocol import AttemptContext, ToolDefinition
from toolkernel_server.executors.python import messages
from toolkernel_server.executors.python.arguments import read_arguments
from toolkernel_server.executors.python.describing import describe
from toolkernel_server.executors.python.finding import find_functions
from toolkernel_server.executors.python.functions import ToolFunction
from toolkernel_server.executors.python.handle import Worker, WorkerDiedError, WorkerStartError
from toolkernel_server.executors.python.per_session import OwnWorkers
from toolkernel_server.executors.python.pool import WorkerPool
from toolkernel_server.processes.sandbox.needs import of_a_python_worker
from toolkernel_server.processes.sandbox.sandbox import Sandbox

_log = logging.getLogger("toolkernel")

_Running = Coroutine[Any, Any, ToolResult]
_Runner = Callable[[ToolCall, AttemptContext], _Running]


class _Options(DedicatedOptions):
    module: str
    env: dict[str, str] = Field(default_factory=dict)
    min_workers: Count = 1
    max_workers: Count = 32
    max_threads: Count = 64


class PythonExecutor:
    def __init__(self, options: Mapping[str, Any], host: Host) -> None:
        self._options = settings = parse(_Options, options)
        self._host = host
        add_to_path(settings.module, host.base_dir)
        self._load = messages.Load(output_limits(host.limits), settings.module, str(host.base_dir))
        settings.check_affinity(host)
        self.sandbox = None
        if settings.sandbox:
            self.sandbox = Sandbox(
                settings.sandbox, host.config, host.launcher, of_a_python_worker()
            )
        start = partial(self._start_worker, self._load, settings.env)
        self._pool: OwnWorkers | WorkerPool
        self._stateful_pool: OwnWorkers | WorkerPool
        if settings.needs_own_processes:
            self._pool = OwnWorkers(start, settings, settings.max_workers)
            self._stateful_pool = OwnWorkers(start, settings, settings.max_workers)
        else:
            self._pool = WorkerPool(start, settings.min_workers, settings.max_workers)
            self._stateful_pool = WorkerPool(start, 1, 1)
        self._shares_a_worker = not (
            settings.affinity or "max_workers" in settings.model_fields_set
        )
        self._state_in_workers: frozenset[int] = frozenset()
        self._capacities = {
            "stateful": Capacity(1),
            "process": Capacity(settings.max_workers),
            "thread": Capacity(settings.max_threads),
        }
        self._tools: list[ToolDefinition] = []
        self._code_digest = b""
        self._runners: dict[str, _Runner] = {}

    async def list_tools(self) -> Sequence[ToolDefinition]:
        if not self._tools:
            await self._read_the_module()
        return self._tools

    def execute(self, call: ToolCall, context: AttemptContext) -> _Running:
        return self._runners[call.tool_name](call, context)

    async def reach(self) -> str | None:
        return self._pool.fault or self._stateful_pool.fault

    async def close(self) -> None:
        await asyncio.gather(self._pool.close(), self._stateful_pool.close())

    async def end_session(self, scope: str, session_id: str) -> None:
        if isinstance(self._pool, OwnWorkers):
            await self._pool.end_session(scope, session_id)

    async def _start_worker(
        self, load: messages.Load, env: Mapping[str, str], owner: Owner = NOBODY
    ) -> Worker:
        sandbox, host = self.sandbox, self._host
        start = sandbox.starter(owner.scope, owner.workspace) if sandbox else host.spawner.start
        start = with_scrubbed_log(start, host.keyring)
        return await Worker.start(start, load, env, is_sandboxed=sandbox is not None)

    async def _read_the_module(self) -> None:
        worker, fault = await self._start_describing()
        try:
            described = {each.name: each for each in worker.ready.tools}
            self._find_state_in_workers(worker.ready.tools)
            in_workers = [
                name for name, each in described.items() if self._isolation(each) == "process"
            ]
            if fault and in_workers:
                raise ConfigError(
                    f"a worker process could not start: {fault}. Workers get a minimal "
                    "environment; pass variables to them with the executor's `env`"
                )
            user_modules.note_files(worker.ready.code)
            self._code_digest = user_modules.digest_of(worker.ready.code)
            stateful = [name for name in in_workers if self._is_stateful(described[name])]
            for name in in_workers:
                pool = self._stateful_pool if name in stateful else self._pool
                self._add(described[name], pool.run)
            if len(in_workers) < len(described):
                self._import_here(described)
        except BaseException:
            worker.kill()
            raise
        self._load.tool_names, self._load.code = in_workers, worker.ready.code
        spare: Worker | None = worker
        counts = (len(in_workers) - len(stateful), len(stateful))
        for pool, count in zip((self._pool, self._stateful_pool), counts, strict=True):
            if count and isinstance(pool, WorkerPool):
                pool.open(spare)
                spare = None
        if spare:
            spare.kill()
        if stateful:
            _log.info(
                "these tools keep state, so they share one worker and run one at a time: %s; "
                "if each worker may have its own copy, set the executor's max_workers",
                ", ".join(stateful),
            )

    def _find_state_in_workers(self, tools: Sequence[messages.DescribedTool]) -> None:
        """Note the state that the one worker will hold, and warn of any that stays divided."""
        if not self._shares_a_worker:
            return
        in_workers = [tool.state for tool in tools if self._isolation(tool) == "process"]
        self._state_in_workers = state = frozenset[int]().union(*in_workers)
        apart = [t.name for t in tools if t.state & state and not self._is_stateful(t)]
        if apart:
            _log.warning(
                "these tools use state of which other processes have their own copies: %s; "
                "give them all one isolation",
                ", ".join(apart),
            )

    def _is_stateful(self, tool: messages.DescribedTool) -> bool:
        return self._shares_a_worker and bool(tool.state) and self._isolation(tool) == "process"

    async def _start_describing(self) -> tuple[Worker, Exception | None]:
        """Return a worker that has read the tools, and why a minimal environment did not do.

        A module whose tools all run in the server may rely on the server's variables.
        """
        load, own = replace(self._load, describes=True), self._options.env
        faults: list[Exception] = []
        for env in [own] if self._options.needs_own_processes else [own, own_environment() | own]:
            try:
                worker = await self._start_worker(load, env)
            except (WorkerDiedError, OSError) as error:
                raise ConfigError(
                    f"the worker that imports {load.module} failed: {error}"
                ) from None
            except WorkerStartError as error:
                faults.append(error)
                continue
            if worker.ready.tools:
                return worker, next(iter(faults), None)
            worker.kill()
            faults.append(ConfigError(f"{load.module} has no function that is marked with @tool"))
        hint = "; it is sandboxed, so it may need more paths under sandbox.read"
        raise ConfigError(f"{faults[-1]}{hint if self.sandbox else ''}")

    def _import_here(self, described: Mapping[str, messages.DescribedTool]) -> None:
        module = self._options.module
        export(self._options.env, module)
        for name, function in find_functions(load_module(module, self._host.base_dir)).items():
            tool = described.get(name) or describe(name, function)
            if (isolation := self._isolation(tool)) != "process":
                function.warm_up()
                self._add(
                    tool,
                    partial(_run_inline if isolation == "inline" else _run_on_thread, function),
                )

    def _isolation(self, tool: messages.DescribedTool) -> str:
        *_, own = msgspec.json.decode(tool.details)
        chosen = resolve_settings(tool.name, own, self._host.overrides).isolation
        if not self._options.needs_own_processes:
            is_inline = tool.is_async and not tool.state & self._state_in_workers
            return chosen or ("inline" if is_inline else "process")
        if chosen not in (None, "process"):
            raise ConfigError(
                f"{tool.name!r} has isolation = {chosen!r}, so it would run in the server, without "
                'a sandbox or affinity; give it isolation = "process", or another executor'
            )
        return "process"

    def _add(self, tool: messages.DescribedTool, runner: _Runner) -> None:
        input_schema, output_schema, settings = msgspec.json.decode(tool.details)
        self._runners[tool.name] = runner
        place = "stateful" if self._is_stateful(tool) else self._isolation(tool)
        self._tools.append(
            BuiltinTool(
                name=tool.name,
                description=tool.description,
                input_schema=input_schema,
                output_schema=output_schema,
                settings=(self.sandbox.tool_settings if self.sandbox else {}) | settings,
                capacity=self._capacities.get(place),
                residence=Residence.ATTEMPT,
                affinity=self._options.module if self._options.affinity else "",
                has_unicode_patterns=True,
                takes_unlisted=True,
                code_digest=self._code_digest,
            )
        )


def _run_inline(function: ToolFunction, call: ToolCall, context: AttemptContext) -> _Running:
    if function.is_async:
        return function.call_async(read_arguments(call.input_json), context)
    return _run_blocking_the_loop(function, call, context)


async def _run_blocking_the_loop(
    function: ToolFunction, call: ToolCall, context: AttemptContext
) -> ToolResult:
    return function.call(read_arguments(call.input_json), context)


async def _run_on_thread(
    function: ToolFunction, call: ToolCall, context: AttemptContext
) -> ToolResult:
    outcome: Future[ToolResult | None] = Future()
    # A future cannot carry StopIteration. It would also form a cycle with the traceback, and so
    # keep the attempt's spool on disk until the next garbage collection.
    raised: list[BaseException] = []

    def run() -> None:
        try:
            if function.is_async:
                outcome.set_result(
                    asyncio.run(function.call_async(read_arguments(call.input_json), context))
                )
            else:
                outcome.set_result(function.call(read_arguments(call.input_json), context))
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
    finally:
        if not outcome.done():  # A second cancel ends the wait, so that the server can exit.
            context.attempt.report_abandoned()
    if result is None:
        raise raised.pop()
    return result

"""Runs a program for each call, with no shell."""

import asyncio
import logging
import os
import re
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Annotated, Any, Literal

import msgspec
from pydantic import Field

from toolkernel import Effect, ErrorKind, ToolCall, ToolResult
from toolkernel_server.calls.outcomes import overrule
from toolkernel_server.calls.packaging import output_limits
from toolkernel_server.calls.residence import Residence
from toolkernel_server.config.settings import Count, Section, parse
from toolkernel_server.errors import ConfigError
from toolkernel_server.executors import command_output
from toolkernel_server.executors.command_arguments import Arguments
from toolkernel_server.executors.command_pipes import Pipes
from toolkernel_server.executors.host import BuiltinTool, Capacity, Host
from toolkernel_server.executors.protocol import AttemptContext, ToolDefinition
from toolkernel_server.executors.python import messages
from toolkernel_server.executors.python.handle import Worker, WorkerStartError
from toolkernel_server.executors.templates import Schema, Template
from toolkernel_server.inputs.decoding import InputError
from toolkernel_server.processes.sandbox.options import SandboxKey
from toolkernel_server.processes.sandbox.sandbox import Sandbox
from toolkernel_server.processes.spawner import Child, Start
from toolkernel_server.results.checking import output_lost

_log = logging.getLogger("toolkernel")

# A shell or bubblewrap exits with 128 + N when signal N kills its child. Two such codes are
# everyday failures: git gives 129 for a bad option, and a pipeline 141 when its reader stops early.
_KILLED_CHILD_CODES = {128 + n for n in range(1, 32) if n not in (signal.SIGHUP, signal.SIGPIPE)}


class _Options(Section):
    name: str
    description: str = ""
    argv: Annotated[list[str | list[str]], Field(min_length=1)]
    input_schema: Schema = None
    output: Literal["text", "json"] = "text"
    env: dict[str, str] = Field(default_factory=dict)
    max_processes: Count = 64
    sandbox: SandboxKey = None


class CommandExecutor:
    def __init__(self, options: Mapping[str, Any], host: Host) -> None:
        self._options = parse(_Options, options)
        self._host = host
        program, *entries = self._options.argv
        if not isinstance(program, str):
            raise ConfigError("the program, argv[0], cannot be a list")
        if Template(program).names:
            raise ConfigError("the program, argv[0], cannot come from the input")
        # A relative path would be looked up in the workspace, where a model may have written.
        self._program = str(host.base_dir / program) if "/" in program else program
        self._arguments = Arguments(entries, self._options.input_schema)
        self.sandbox = None
        if sandbox := self._options.sandbox:
            # A relative argument names a file in the workspace.
            argv = [self._program, *filter(os.path.isabs, self._arguments.texts)]
            self.sandbox = Sandbox.around(
                sandbox, host.config, host.launcher, argv, self._options.env, host.base_dir
            )
        self._tool = BuiltinTool(
            name=self._options.name,
            description=self._options.description,
            input_schema=self._arguments.schema,
            settings=self.sandbox.tool_settings if self.sandbox else {},
            capacity=Capacity(self._options.max_processes),
            residence=Residence.ATTEMPT,
            takes_unlisted=self._options.input_schema is None,
        )

    async def list_tools(self) -> Sequence[ToolDefinition]:
        return [self._tool]

    async def execute(self, call: ToolCall, context: AttemptContext) -> ToolResult:
        try:
            arguments = self._arguments.fill(call.input)
        except InputError as error:
            return ToolResult.failure(str(error), kind=ErrorKind.VALIDATION_ERROR)
        start: Start = self._host.spawner.start
        if self.sandbox:
            start = self.sandbox.starter(context.attempt.scope, context.workspace)
        try:
            child = await start(
                [self._program, *arguments],
                cwd=context.workspace,
                env=_environment(context) | self._options.env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            )
        except OSError as error:
            message = f"The command {self._options.argv[0]!r} could not start: {error.strerror}."
            return ToolResult.failure(message, kind=ErrorKind.UNAVAILABLE)

        overflow = _Overflow(self._host)
        limit = self._host.limits.max_output_bytes
        pipes = Pipes(child, context.attempt, call.input_json.encode(), limit, overflow.pass_on)
        context.canceller.on_cancel(child.terminate)
        try:
            await _wait(child, pipes, context)
            is_lost = _died_of_a_signal(child) and not context.canceller.cancelled
            result = await self._result(child, pipes, overflow, context)
            if is_lost and result.error and not pipes.overflowed:
                return overrule(result, ErrorKind.WORKER_LOST, result.error.message)
            return result
        finally:
            if overflow.is_used:
                with context.attempt.finishing():
                    await overflow.close()

    async def reach(self) -> str | None:
        found = shutil.which(self._program, path=self._options.env.get("PATH"))
        return None if found else f"there is no program {self._program!r}"

    async def close(self) -> None:
        """There is nothing to close, because no process outlasts its call."""

    async def _result(
        self, child: Child, pipes: Pipes, overflow: "_Overflow", context: AttemptContext
    ) -> ToolResult:
        if pipes.overflowed:
            limit = self._host.limits.max_output_bytes
            message = f"The command wrote more than {limit:,} bytes, and was stopped."
            failure = ToolResult.failure(message, kind=ErrorKind.OUTPUT_ERROR)
            return msgspec.structs.replace(failure, effect=Effect.POSSIBLE)
        exited = messages.Exited(
            child.gone.result(),
            child.describe_exit(),
            self._options.output == "json",
            context.idempotency_key,
            context.attempt.values_to_mask,
            context.attempt.needs_whole_output,
        )
        rest = pipes.take()
        if not overflow.is_used:
            job = partial(
                command_output.result_of, exited, rest.stdout, rest.stderr, context.artifacts
            )
            return await context.attempt.convert_output(len(rest.stdout) + len(rest.stderr), job)
        with context.attempt.finishing():
            return await overflow.result(rest, exited, context)


async def _wait(child: Child, pipes: Pipes, context: AttemptContext) -> None:
    try:
        await child.wait()
    except asyncio.CancelledError:
        child.kill()
        await child.wait()
        # A hook's own timeout cancelled the task, not the kernel.
        if not context.canceller.cancelled:
            raise
    finally:
        pipes.close()


def _died_of_a_signal(child: Child) -> bool:
    code = child.gone.result()
    return code < 0 or code in _KILLED_CHILD_CODES


def _environment(context: AttemptContext) -> dict[str, str]:
    env = {name.upper(): value for name, value in context.trace_headers.items()}
    for name, value in context.secrets.items():
        # The prefix keeps a caller from setting PATH or LD_PRELOAD.
        if "\0" not in value:
            env[f"TOOLKERNEL_SECRET_{re.sub(r'[^A-Z0-9]', '_', name.upper())}"] = value
    return env | {
        "TOOLKERNEL_IDEMPOTENCY_KEY": context.idempotency_key,
        "TOOLKERNEL_ATTEMPT_KEY": context.attempt_key,
    }


class _Overflow:
    """Passes an output that is too large for the server's memory to a worker process."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._worker: Worker | None = None
        self._sending: asyncio.Task[None] | None = None

    @property
    def is_used(self) -> bool:
        return self._sending is not None

    def pass_on(self, written: messages.Written) -> asyncio.Task[None]:
        """Send a part of the output. The next part must wait until the returned task is done."""
        self._sending = asyncio.create_task(self._send(written, is_first=not self.is_used))
        return self._sending

    async def result(
        self, rest: messages.Written, exited: messages.Exited, context: AttemptContext
    ) -> ToolResult:
        assert self._sending
        await self._sending
        await self.pass_on(rest)
        if self._worker is None:
            fate = "could not start; the server's log says why"
        elif isinstance(answer := await self._worker.ask(exited), messages.Returned):
            return self._worker.unpack(answer, context)
        else:
            await self._worker.stop()
            fate = self._worker.child.describe_exit()
        failure = ToolResult.failure(f"The command {exited.description}.")
        why = f"The process that takes a large output {fate}."
        return output_lost(failure if exited.code else ToolResult.success(), why)

    async def close(self) -> None:
        if self._sending:
            self._sending.cancel()
        if self._worker:
            await self._worker.stop()

    async def _send(self, written: messages.Written, *, is_first: bool) -> None:
        if is_first:
            spawner, load = self._host.spawner, messages.Load(output_limits(self._host.limits))
            try:
                self._worker = await Worker.start(spawner.start, load, {}, command_output.__name__)
            except (WorkerStartError, OSError) as error:
                # The command still runs to its end, so that the call's effect is known.
                _log.error("a worker for a command's output could not start: %s", error)
        if self._worker:
            await self._worker.send(written)

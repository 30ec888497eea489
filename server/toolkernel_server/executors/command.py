"""Runs a program for each call, with no shell."""

import asyncio
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Mapping, Sequence
from typing import IO, Annotated, Any, Literal

import msgspec
from pydantic import Field

from toolkernel import Effect, ErrorKind, ExecutionContext, ToolCall, ToolResult
from toolkernel_server.executors.host import BuiltinTool, Capacity, Host
from toolkernel_server.executors.protocol import ToolDefinition
from toolkernel_server.executors.spawner import Child, describe_exit
from toolkernel_server.executors.templates import Schema, Template, schema_for
from toolkernel_server.model.errors import ConfigError
from toolkernel_server.model.settings import MIB, Count, Section, parse

_LONG_ESCAPES = bytes(set(range(32)) - set(b"\b\t\n\f\r"))


class _Options(Section):
    name: str
    description: str = ""
    argv: Annotated[list[str], Field(min_length=1)]
    input_schema: Schema = None
    output: Literal["text", "json"] = "text"
    env: dict[str, str] = Field(default_factory=dict)
    max_processes: Count = 64


class CommandExecutor:
    def __init__(self, options: Mapping[str, Any], host: Host) -> None:
        self._options = parse(_Options, options)
        self._host = host
        program, *arguments = self._options.argv
        if Template(program).names:
            raise ConfigError("the program, argv[0], cannot come from the input")
        # Left relative, it would be looked for in the workspace, where a model may have written.
        self._program = str(host.base_dir / program) if "/" in program else program
        self._arguments = [Template(argument) for argument in arguments]
        self._tool = BuiltinTool(
            name=self._options.name,
            description=self._options.description,
            input_schema=schema_for(self._arguments, self._options.input_schema),
            capacity=Capacity(self._options.max_processes),
        )

    async def list_tools(self) -> Sequence[ToolDefinition]:
        return [self._tool]

    async def execute(self, call: ToolCall, context: ExecutionContext) -> ToolResult:
        values = call.input
        arguments = [each.fill(values) for each in self._arguments if each.can_fill(values)]
        if any("\0" in argument for argument in arguments):
            message = "A command's argument cannot hold a NUL character."
            return ToolResult.failure(message, kind=ErrorKind.VALIDATION_ERROR)
        try:
            child = self._host.spawner.spawn(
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

        pipes = _Pipes(child, call.input_json.encode(), self._host.limits.max_output_bytes)
        context.canceller.on_cancel(child.terminate)
        try:
            code = await child.wait()
        except asyncio.CancelledError:
            child.kill()
            code = await child.wait()
            if not context.canceller.cancelled:  # Not the kernel's doing: a hook's own timeout.
                raise
        finally:
            pipes.close()
        return self._result(code, pipes)

    async def reach(self) -> str | None:
        found = shutil.which(self._program, path=self._options.env.get("PATH"))
        return None if found else f"there is no program {self._program!r}"

    async def close(self) -> None:
        """Nothing outlasts a call."""

    def _result(self, code: int, pipes: "_Pipes") -> ToolResult:
        if pipes.overflowed:
            limit = self._host.limits.max_output_bytes
            message = f"The command wrote more than {limit:,} bytes, and was stopped."
            failure = ToolResult.failure(message, kind=ErrorKind.OUTPUT_ERROR)
            return msgspec.structs.replace(failure, effect=Effect.POSSIBLE)
        stdout, stderr = (data.decode(errors="replace") for data in (pipes.stdout, pipes.stderr))
        output = {"exit_code": code, "stdout": stdout, "stderr": stderr}
        if code != 0:
            return ToolResult.failure(f"The command {describe_exit(code)}.", output=output)
        if self._options.output == "text":
            return ToolResult.success(output)
        try:
            return ToolResult.success(msgspec.json.decode(stdout))
        except (msgspec.DecodeError, RecursionError) as error:
            message = f"The command's output is not JSON: {error}."
            return ToolResult.failure(message, kind=ErrorKind.OUTPUT_ERROR, output=output)


def _environment(context: ExecutionContext) -> dict[str, str]:
    env = {name.upper(): value for name, value in context.trace_headers.items()}
    for name, value in context.secrets.items():
        # Prefixed, so that no caller can set PATH or LD_PRELOAD.
        if "\0" not in value:
            env[f"TOOLKERNEL_SECRET_{re.sub(r'[^A-Z0-9]', '_', name.upper())}"] = value
    return env | {"TOOLKERNEL_IDEMPOTENCY_KEY": context.idempotency_key}


class _Pipes:
    """Feeds a child's input and gathers its output.

    It never waits for end of file, which a process that left the group could withhold for ever.
    """

    def __init__(self, child: Child, stdin: bytes, max_bytes: int) -> None:
        self.stdout, self.stderr = bytearray(), bytearray()
        self.overflowed = False
        self._child = child
        self._unsent = memoryview(stdin + b"\n")
        self._size, self._max_bytes = 0, max_bytes
        self._loop = asyncio.get_running_loop()
        process = child.process
        assert process.stdin and process.stdout and process.stderr
        self._input = process.stdin
        self._outputs = {process.stdout: self.stdout, process.stderr: self.stderr}
        for pipe in (self._input, *self._outputs):
            os.set_blocking(pipe.fileno(), False)
        self._loop.add_writer(self._input.fileno(), self._write)
        for pipe in self._outputs:
            self._loop.add_reader(pipe.fileno(), self._read, pipe)

    def close(self) -> None:
        _close(self._input, self._loop.remove_writer)
        for pipe in self._outputs:
            self._read(pipe)  # One read takes all that a pipe can hold.
            _close(pipe, self._loop.remove_reader)

    def _write(self) -> None:
        try:
            self._unsent = self._unsent[os.write(self._input.fileno(), self._unsent) :]
        except BlockingIOError:
            return
        except BrokenPipeError:  # Most commands have no use for their input.
            self._unsent = self._unsent[:0]
        if not self._unsent:
            _close(self._input, self._loop.remove_writer)

    def _read(self, pipe: IO[bytes]) -> None:
        try:
            data = b"" if pipe.closed else os.read(pipe.fileno(), MIB)
        except BlockingIOError:
            return
        self._outputs[pipe] += data
        # As JSON, where a control character takes six bytes.
        self._size += len(data) + 5 * (len(data) - len(data.translate(None, _LONG_ESCAPES)))
        if self._size > self._max_bytes:
            self.overflowed = True
            self._child.kill()
        if not data or self.overflowed:
            _close(pipe, self._loop.remove_reader)


def _close(pipe: IO[bytes], stop_watching: Callable[[int], object]) -> None:
    if not pipe.closed:
        stop_watching(pipe.fileno())
        pipe.close()

"""The messages between a server and a worker."""

from collections.abc import Mapping, Sequence

import msgspec

from toolkernel import ExecutionContext, OutputStream, ToolResult
from toolkernel_server.processes.framing import Message
from toolkernel_server.results.outputs import File, OutputLimits, Summary


class Load(Message):
    limits: OutputLimits
    module: str = ""
    base_dir: str = ""
    tool_names: Sequence[str] = ()
    code: dict[str, bytes] = msgspec.field(default_factory=dict)
    """The first worker compiled these files, so a later save cannot change or break this one."""
    describes: bool = False
    """This is the first worker, which reads the module's tools for the server."""


class RunTool(Message):
    tool_name: str
    input_json: str
    context: ExecutionContext
    idempotency_key: str
    attempt_key: str
    secrets: Mapping[str, str]
    trace_headers: Mapping[str, str]
    needs_whole_output: bool
    values_to_mask: Sequence[str]


class Written(Message):
    """The next part of a command's output."""

    stdout: bytearray
    stderr: bytearray


class Exited(Message):
    """A command has ended, and all of its output has been sent."""

    code: int
    description: str
    writes_json: bool
    idempotency_key: str
    values_to_mask: Sequence[str]
    needs_whole_output: bool


class DescribedTool(msgspec.Struct, array_like=True):
    name: str
    description: str
    is_async: bool
    details: bytes
    """This has its input schema, output schema and settings, as JSON, which holds any integer."""
    state: frozenset[int] = frozenset()
    """Tools that have a number in common here use the same state, which some tool changes."""


class Ready(Message):
    error: str | None = None
    tools: Sequence[DescribedTool] = ()
    code: dict[str, bytes] = msgspec.field(default_factory=dict)


class Progress(Message):
    message: str
    fraction: float | None


class Output(Message):
    stream: OutputStream
    data: bytearray


class Raised(Message):
    class_name: str
    message: str
    traceback: str


class Returned(Message):
    result: ToolResult
    files: tuple[File, ...]
    summary: Summary | None = None
    """If this is set, the output and the files are in a spool that came by the side socket."""
    raised: Raised | None = None
    """If this is set, the tool raised an exception, and `result` is only a placeholder."""


FromWorker = Ready | Progress | Output | Returned

decode_load = msgspec.msgpack.Decoder(Load).decode
decode_run = msgspec.msgpack.Decoder(RunTool).decode
decode_output = msgspec.msgpack.Decoder(Written | Exited).decode
decode_from_worker = msgspec.msgpack.Decoder(FromWorker).decode

"""Drives a server with h2load, and checks what it answered."""

import re
import struct
import subprocess
from tempfile import NamedTemporaryFile

from benchmarks.measure import require
from benchmarks.servers import Server
from toolkernel import Client, EventKind, ToolCompleted
from toolkernel._events import TERMINAL_KINDS
from toolkernel.v1.call_pb2 import ToolCall
from toolkernel.v1.kernel_pb2 import ExecuteRequest

IN_FLIGHT = 32
TOKEN = "a-token-for-the-benchmark"  # Always sent, so that every server gets the same bytes.


def add_request(tool_name: str) -> bytes:
    """It has no id, so the server takes each copy as a new call."""
    call = ToolCall(tool_name=tool_name, input_json='{"a":2,"b":3}', session_id="bench")
    return ExecuteRequest(call=call).SerializeToString()


def echo_rate(server: Server, count: int) -> float:
    request = add_request("add")
    rate, received = _h2load(server, "bench.Echo/Echo", request, count)
    require(received == count * len(_framed(request)), "the echo's replies have the wrong size")
    return rate


def execute_rate(server: Server, tool_name: str, count: int) -> float:
    """h2load cannot read a reply, so every result is read back from the log."""
    with Client(server.address, token=TOKEN) as client:
        start = client.list_calls(page_size=1).sequence
        method = "toolkernel.v1.KernelService/Execute"
        rate, received = _h2load(server, method, add_request(tool_name), count)
        kinds: list[EventKind] = list(TERMINAL_KINDS)
        endings = list(client.watch(after_sequence=start, kinds=kinds, stop_at_end=True))
    right = sum(isinstance(end, ToolCompleted) and end.result.content == "5" for end in endings)
    require(right == len(endings) == count, f"{right} of {count} results are right")
    require(received > count * len(add_request(tool_name)), "some replies are empty")
    return rate


def _h2load(server: Server, method: str, request: bytes, count: int) -> tuple[float, int]:
    """Requests a second, and the bytes of all reply bodies."""
    with NamedTemporaryFile() as body:
        body.write(_framed(request))
        body.flush()
        command = ["h2load", f"-n{count}", "-c1", f"-m{IN_FLIGHT}", f"-d{body.name}"]
        command += [
            "-Hcontent-type: application/grpc",
            "-Hte: trailers",
            f"-Hauthorization: Bearer {TOKEN}",
        ]
        report = subprocess.check_output(
            [*command, f"http://{server.address}/{method}"], text=True, timeout=600
        )
    require(f"{count} succeeded" in report, report)
    return float(_find(r"([\d.]+) req/s", report)), int(_find(r"\((\d+)\) data", report))


def _framed(message: bytes) -> bytes:
    return struct.pack("!BI", 0, len(message)) + message


def _find(pattern: str, report: str) -> str:
    match = re.search(pattern, report)
    assert match, report
    return match[1]

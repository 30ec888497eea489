"""Drives a server with h2load, and checks what it answered."""

import json
import re
import struct
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from urllib.request import ProxyHandler, Request, build_opener

from benchmarks.measure import require
from benchmarks.servers import Server
from toolkernel import Client, EventKind, ToolCompleted
from toolkernel._events import TERMINAL_KINDS
from toolkernel.v1.call_pb2 import ToolCall
from toolkernel.v1.kernel_pb2 import ExecuteBatchRequest, ExecuteRequest

IN_FLIGHT = 32
TOKEN = "a-token-for-the-benchmark"  # Always sent, so that every server gets the same bytes.

_GRPC = ["-Hcontent-type: application/grpc", "-Hte: trailers", f"-Hauthorization: Bearer {TOKEN}"]
_SERVICE = "toolkernel.v1.KernelService"


class Report(NamedTuple):
    rate: float
    received: int
    """The bytes of all replies' bodies."""
    latencies: list[float]


def echo_rate(server: Server, count: int) -> float:
    return _echo(server, count, IN_FLIGHT).rate


def echo_latencies(server: Server, count: int) -> list[float]:
    return _echo(server, count, 1).latencies


def execute_rate(server: Server, tool_name: str, count: int) -> float:
    return _execute(server, tool_name, count, IN_FLIGHT).rate


def execute_latencies(server: Server, count: int) -> list[float]:
    return _execute(server, "add", count, 1).latencies


def batch_rate(server: Server, size: int, count: int) -> float:
    """In calls a second."""
    batches = max(IN_FLIGHT, count // size)
    request = ExecuteBatchRequest(calls=[_call("add")] * size).SerializeToString()
    with _checking(server, batches * size):
        return size * _grpc(server, f"{_SERVICE}/ExecuteBatch", request, batches, IN_FLIGHT).rate


def mcp_rate(server: Server, count: int) -> float:
    """One reply is read, and every other must be as long."""
    version = "2026-07-28"
    meta = {"protocolVersion": version, "clientCapabilities": {}}
    params = {"name": "add", "arguments": {"a": 2, "b": 3}}
    params["_meta"] = {f"io.modelcontextprotocol/{key}": value for key, value in meta.items()}
    body = json.dumps(
        {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    ).encode()
    headers = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
    headers |= {"mcp-protocol-version": version, "mcp-method": "tools/call", "mcp-name": "add"}
    url = f"http://{server.address}/mcp"
    reply = build_opener(ProxyHandler({})).open(Request(url, body, headers)).read()
    require(json.loads(reply)["result"]["structuredContent"] == {"result": 5}, "MCP is wrong")
    options = ["--h1", f"-c{IN_FLIGHT}", *(f"-H{name}: {value}" for name, value in headers.items())]
    report = _h2load(url, body, count, options)
    require(report.received == count * len(reply), "MCP's replies have the wrong size")
    return report.rate


def _call(tool_name: str) -> ToolCall:
    """It has no id, so the server takes each copy as a new call."""
    return ToolCall(tool_name=tool_name, input_json='{"a":2,"b":3}', session_id="bench")


def _echo(server: Server, count: int, in_flight: int) -> Report:
    request = ExecuteRequest(call=_call("add")).SerializeToString()
    report = _grpc(server, "bench.Echo/Echo", request, count, in_flight)
    require(report.received == count * (len(request) + 5), "the echo's replies have the wrong size")
    return report


def _execute(server: Server, tool_name: str, count: int, in_flight: int) -> Report:
    request = ExecuteRequest(call=_call(tool_name)).SerializeToString()
    with _checking(server, count):
        report = _grpc(server, f"{_SERVICE}/Execute", request, count, in_flight)
    require(report.received > 2 * count * len(request), "some replies are empty")
    return report


@contextmanager
def _checking(server: Server, count: int) -> Iterator[None]:
    """h2load cannot read a reply, so every result is read back from the log."""
    with Client(server.address, token=TOKEN) as client:
        start = client.list_calls(page_size=1).sequence
        yield
        kinds: list[EventKind] = list(TERMINAL_KINDS)
        endings = list(client.watch(after_sequence=start, kinds=kinds, stop_at_end=True))
    right = sum(isinstance(end, ToolCompleted) and end.result.content == "5" for end in endings)
    require(right == len(endings) == count, f"{right} of {count} results are right")


def _grpc(server: Server, method: str, request: bytes, count: int, in_flight: int) -> Report:
    framed = struct.pack("!BI", 0, len(request)) + request
    return _h2load(f"http://{server.address}/{method}", framed, count, [f"-m{in_flight}", *_GRPC])


def _h2load(url: str, body: bytes, count: int, options: Sequence[str]) -> Report:
    with TemporaryDirectory() as directory:
        (file := Path(directory, "body")).write_bytes(body)
        log = Path(directory, "log")
        command = ["h2load", f"-n{count}", f"-d{file}", f"--log-file={log}", *options, url]
        text = subprocess.check_output(command, text=True, timeout=600)
        latencies = [int(line.split()[2]) / 1e6 for line in log.read_text("ascii").splitlines()]
    require(f" {count} succeeded" in text, text)
    [rate], [received] = re.findall(r"([\d.]+) req/s", text), re.findall(r"\((\d+)\) data", text)
    return Report(float(rate), int(received), latencies)

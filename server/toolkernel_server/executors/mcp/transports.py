"""Connections to an MCP server, in the form that the SDK's client takes."""

import asyncio
import json
import logging
import subprocess
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import anyio
import httpx2
import msgspec
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp_types import PARSE_ERROR, ErrorData, JSONRPCError, jsonrpc_message_adapter

from toolkernel._shared import exact_json
from toolkernel._shared.text import well_formed
from toolkernel_server.executors.http.client import make_client
from toolkernel_server.executors.json_outputs import MAX_VALUES, TOO_MANY_VALUES
from toolkernel_server.executors.mcp.as_written import keep_line
from toolkernel_server.parsing.json_values import has_more_values
from toolkernel_server.processes.spawner import Child, Start, kill_all

_log = logging.getLogger("toolkernel")

_EXIT_GRACE = 0.5

Connect = Callable[[Callable[[str], None]], AbstractAsyncContextManager[Any]]
"""Takes a function to tell why the connection is lost, and gives the SDK's pair of streams."""


@asynccontextmanager
async def http(
    url: str,
    headers: Mapping[str, str],
    ca_file: Path | None,
    max_bytes: int,
    auth: httpx2.Auth | None,
    on_lost: Callable[[str], None],
) -> AsyncIterator[Any]:
    """Connect over HTTP. No connection is held, so only a call notices a lost server."""
    async with (
        make_client(httpx2.URL(url), headers, ca_file, max_bytes, auth, MAX_VALUES) as client,
        streamable_http_client(
            url, http_client=client, max_sse_event_size=max_bytes, keep_open_on_network_error=True
        ) as streams,
    ):
        yield streams


@asynccontextmanager
async def stdio(
    start: Start,
    argv: Sequence[str],
    env: Mapping[str, str],
    cwd: Path,
    max_bytes: int,
    on_lost: Callable[[str], None],
) -> AsyncIterator[Any]:
    """Start a server and connect to its standard streams.

    The SDK's own transport misses the exit of a server that has a child in the background.
    """
    loop = asyncio.get_running_loop()
    child = await start(argv, env=env, cwd=cwd, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    lines = asyncio.StreamReader(max_bytes)
    pipes: list[asyncio.BaseTransport] = []
    try:
        protocol = asyncio.StreamReaderProtocol(lines)
        pipes.append((await loop.connect_read_pipe(lambda: protocol, child.stdout))[0])
        stdin, _ = await loop.connect_write_pipe(asyncio.Protocol, child.stdin)
        pipes.append(stdin)
        # A process that left the group may hold the pipe open. The delay lets a last answer in.
        child.exited.add_done_callback(lambda _: loop.call_later(0.1, pipes[0].close))
        yield _Incoming(lines, child, on_lost), _Outgoing(stdin, child)
    finally:
        try:
            for pipe in pipes[1:]:
                pipe.close()
            await asyncio.wait([child.exited], timeout=_EXIT_GRACE)
            child.terminate()
            await asyncio.wait([child.exited], timeout=_EXIT_GRACE)
        finally:
            await kill_all([child])


class _Incoming(ObjectReceiveStream[SessionMessage]):
    def __init__(
        self, lines: asyncio.StreamReader, child: Child, on_lost: Callable[[str], None]
    ) -> None:
        self._lines = lines
        self._child = child
        self._on_lost = on_lost

    async def receive(self) -> SessionMessage:
        try:
            while line := await self._lines.readline():
                # `readline` does not wait while it has lines, so a flood would hold the loop.
                await asyncio.sleep(0)
                if len(line) > MAX_VALUES and await asyncio.to_thread(
                    has_more_values, line, MAX_VALUES
                ):
                    return _in_place_of(line)
                if message := _parse(line):
                    keep_line(message.message, line)
                    return message
            exited, _ = await asyncio.wait([self._child.exited], timeout=_EXIT_GRACE)
            self._on_lost(f"it {self._child.describe_exit() if exited else 'hung up'}")
        except ValueError:
            self._on_lost("it sent a message that is far past max_output_bytes")
        raise anyio.EndOfStream

    async def aclose(self) -> None:
        pass


class _Outgoing(ObjectSendStream[SessionMessage]):
    """Writes to a server. Its buffer has no limit, since the kernel limits the calls in flight."""

    def __init__(self, pipe: asyncio.WriteTransport, child: Child) -> None:
        self._child = child
        self._pipe = pipe

    async def send(self, item: SessionMessage) -> None:
        if self._pipe.is_closing():
            return self._child.kill()  # The reading side then reports the loss, with its cause.
        text = item.message.model_dump_json(by_alias=True, exclude_unset=True)
        return self._pipe.write(f"{exact_json.restore(text)}\n".encode())

    async def aclose(self) -> None:
        pass


class _Answer(msgspec.Struct):
    id: int | str | None = None


def _in_place_of(line: bytes) -> SessionMessage:
    """Return the error that stands for an answer with too many values to parse."""
    answer = _Answer()
    with suppress(ValueError, RecursionError):
        answer = msgspec.json.decode(line, type=_Answer)
    error = ErrorData(code=PARSE_ERROR, message=TOO_MANY_VALUES)
    return SessionMessage(JSONRPCError(jsonrpc="2.0", id=answer.id, error=error))


def _parse(line: bytes) -> SessionMessage | None:
    validate = partial(jsonrpc_message_adapter.validate_json, by_name=False)
    with suppress(ValueError):
        return SessionMessage(validate(line))
    # An answer must survive a stray print, or a string that JavaScript cut within a character.
    with suppress(ValueError, RecursionError):
        message = json.loads(line[line.index(b"{") :].decode(errors="replace"))
        with suppress(ValueError):
            return SessionMessage(validate(well_formed(json.dumps(message, ensure_ascii=False))))
        if "jsonrpc" in message and "method" not in message:
            error = ErrorData(code=PARSE_ERROR, message="unreadable")
            return SessionMessage(JSONRPCError(jsonrpc="2.0", id=message.get("id"), error=error))
    if line.strip():
        _log.warning("an MCP server wrote a line that is not a JSON-RPC message: %r", line[:200])
    return None

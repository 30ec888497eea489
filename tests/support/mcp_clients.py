"""Clients of the kernel's MCP server: the official SDK's, and raw ones for what it cannot do."""

import itertools
import json
import os
import subprocess
import uuid
from contextlib import asynccontextmanager, contextmanager

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from tests.support.servers import COMMAND

LEGACY, MODERN = "2025-11-25", "2026-07-28"
ERAS = [LEGACY, MODERN]
TASKS = {"extensions": {"io.modelcontextprotocol/tasks": {}}}
FORMS = {"elicitation": {"form": {}}}
HELLO = {
    "protocolVersion": LEGACY,
    "capabilities": {},
    "clientInfo": {"name": "test", "version": "1"},
}


def keyed(session, id="c", **more):
    """The `_meta` of a call with the kernel's own key, in a `Session` or a session's id."""
    session_id = getattr(session, "id", session)
    return {"toolkernel/idempotencyKey": id, "toolkernel/sessionId": session_id, **more}


def unkeyed(session, **more):
    return {"toolkernel/sessionId": session.id, **more}


def claudes_id():
    return {"claudecode/toolUseId": f"toolu_01{uuid.uuid4().hex}"}


def codexs_id():
    return {"callId": f"call_{uuid.uuid4().hex[:24]}", "threadId": str(uuid.uuid4())}


def facts(result):
    meta = result["_meta"] if isinstance(result, dict) else result.meta
    return meta["toolkernel/result"]


@asynccontextmanager
async def over_http(server, era, token=None, **options):
    headers = {"authorization": f"Bearer {token}"} if token else {}
    async with httpx2.AsyncClient(
        headers=headers, trust_env=False, timeout=60, verify=False
    ) as http:
        url = f"{server.url}/mcp"
        transport = streamable_http_client(url, http_client=http, max_sse_event_size=None)
        async with Client(transport, mode=_mode(era), **options) as client:
            assert client.protocol_version == era
            yield client


@asynccontextmanager
async def over_stdio(era, *arguments, **options):
    command = StdioServerParameters(
        command=COMMAND[0], args=[*COMMAND[1:], "mcp", *map(str, arguments)], env=dict(os.environ)
    )
    async with Client(command, mode=_mode(era), **options) as client:
        assert client.protocol_version == era
        yield client


def _mode(era):
    return "legacy" if era == LEGACY else "auto"


class _Messages:
    def __init__(self, era, capabilities):
        self.era = era
        self._capabilities = capabilities or {}
        self._ids = itertools.count(1)

    def message(self, method, params, id=None):
        message = {"jsonrpc": "2.0", "method": method, "params": dict(params)}
        if method.startswith("notifications/"):
            return message
        if self.era == MODERN:
            message["params"]["_meta"] = {
                "io.modelcontextprotocol/protocolVersion": MODERN,
                "io.modelcontextprotocol/clientCapabilities": self._capabilities,
                **params.get("_meta", {}),
            }
        return message | {"id": id or next(self._ids)}

    def shake_hands(self):
        if self.era == LEGACY:
            self.ask("initialize", HELLO | {"capabilities": self._capabilities})
            self.notify("notifications/initialized", {})

    def call(self, name, arguments=None, meta=None, id=None, **more):
        """Return the whole JSON-RPC answer."""
        return self.ask("tools/call", call_params(name, arguments, meta) | more, id)


def call_params(name, arguments=None, meta=None):
    return {"name": name, "arguments": arguments or {}, "_meta": meta or {}}


class RawHttp(_Messages):
    def __init__(self, server, era, token=None, capabilities=None):
        super().__init__(era, capabilities)
        self.http = server.http(token)
        self.headers = {"accept": "application/json, text/event-stream"}
        self.headers["mcp-protocol-version"] = era
        self.shake_hands()

    def request(self, method, params, id=None):
        headers = {**self.headers, "mcp-method": method}
        if name := params.get("name") or params.get("taskId"):
            headers["mcp-name"] = name
        message = self.message(method, params, id)
        return self.http.build_request("POST", "/mcp", json=message, headers=headers)

    def ask(self, method, params, id=None):
        response = self.response = self.http.send(self.request(method, params, id))
        if session := response.headers.get("mcp-session-id"):
            self.headers["mcp-session-id"] = session
        if response.headers["content-type"] == "application/json":
            return response.json()
        return list(events_in(response))[-1]

    def notify(self, method, params):
        assert self.http.send(self.request(method, params)).status_code == 202

    @contextmanager
    def begin(self, name, arguments, meta, id=None, **more):
        """Yield the first progress report and the later messages. Then drop the connection."""
        params = call_params(name, arguments, {**meta, "progressToken": 1}) | more
        response = self.http.send(self.request("tools/call", params, id), stream=True)
        try:
            messages = events_in(response)
            yield next(messages)["params"], messages
        finally:
            response.close()


def events_in(response):
    return (json.loads(line[5:]) for line in response.iter_lines() if line.startswith("data:"))


class RawStdio(_Messages):
    """A `toolkernel mcp` process. Its log is `process.stderr`."""

    def __init__(self, era, *arguments, capabilities=None, **options):
        super().__init__(era, capabilities)
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        command = [*COMMAND, "mcp", *map(str, arguments)]
        self.process = subprocess.Popen(command, text=True, **pipes, **options)

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        with self.process:
            self.process.kill()

    def notify(self, method, params, id=None):
        self.send(self.message(method, params, id))

    def send(self, message):
        print(json.dumps(message), file=self.process.stdin, flush=True)

    def start(self, name, arguments, meta, id=None):
        """Send a call, and return its first progress report."""
        self.notify("tools/call", call_params(name, arguments, {**meta, "progressToken": 1}), id)
        return self.read()["params"]

    def ask(self, method, params, id=None):
        self.notify(method, params, id)
        return self.answer()

    def read(self):
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        return json.loads(line)

    def answer(self):
        return next(message for message in iter(self.read, None) if "method" not in message)

    def wait_for_log(self, text):
        assert any(text in line for line in self.process.stderr)

import json
import sys
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.support.endpoint import Endpoint
from tests.support.mcp_echo_server import OverHttp
from tests.support.provider import Provider
from tests.support.servers import ROOT, Server, executor, rule, token
from toolkernel.v1.provider_pb2 import CallToolResponse

OBJECT = {"type": "object"}
BODY = {"content": {"application/json": {"schema": OBJECT}}}
SPEC = {
    "openapi": "3.1.0",
    "paths": {"/echo": {"post": {"operationId": "api", "requestBody": BODY}}},
}


class Upstream(OverHttp):
    def respond(self):
        url = urlsplit(self.path)
        if url.path.startswith("/mcp"):
            return super().respond()
        query = parse_qs(url.query, keep_blank_values=True)
        if url.path == "/bytes":
            headers, body = {"content-type": query["type"][0]}, bytes.fromhex(query["hex"][0])
            return self.send(int(query.get("status", [200])[0]), headers, body)
        body = self.body or json.dumps(query).encode()
        return self.send(200, {"content-type": "application/json"}, body)


class EchoProvider(Provider):
    def CallTool(self, request, context):
        yield CallToolResponse(result={"output_json": request.call.input_json})


@pytest.fixture(scope="session")
def values_server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("values")
    (directory / "api.json").write_text(json.dumps(SPEC))
    stdio = [sys.executable, "-m", "tests.support.mcp_echo_server"]
    pair = {"properties": {"text": {}, "skip": {}}, "required": ["text"]}
    with Endpoint(Upstream) as site, EchoProvider() as provider:
        config = [
            token("agent"),
            token("boss", roles=["execute", "watch", "approve"]),
            token("reader", roles=["watch"]),
            rule('tool == "asked" && input.one > 100.0', "approve"),
            executor("python", module=Path(__file__).with_name("typed_tools.py")),
            executor("command", name="cat", argv=["cat"], output="json"),
            executor("command", name="sh", argv=["sh", "-c", "{script}"]),
            executor("command", name="sh_json", argv=["sh", "-c", "{script}"], output="json"),
            executor(
                "command",
                name="printf",
                argv=["printf", "%s|", ["--skip", "{skip}"], "{text}"],
                input_schema=pair,
            ),
            executor("http", name="post", url=f"{site.url}/echo"),
            executor("http", name="query", method="GET", url=f"{site.url}/echo"),
            executor("http", name="bytes", method="GET", url=f"{site.url}/bytes"),
            executor("openapi", spec="api.json", base_url=site.url),
            executor("grpc", target=provider.address, include=["reply"]),
            executor("mcp", command=stdio, cwd=ROOT, prefix="stdio."),
            executor("mcp", url=f"{site.url}/mcp/json", prefix="json."),
            executor("mcp", url=f"{site.url}/mcp/events", prefix="events."),
        ]
        server = Server(directory, "".join(config), test_tools=False, http=True)
        yield server.start()
        server.close()


@pytest.fixture
def client(values_server):
    with values_server.client(token="agent") as client:
        yield client

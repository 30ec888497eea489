"""A remote tool's answer of millions of values is never decoded whole."""

import json
import sys
from pathlib import Path

import pytest

from tests.support import mcp_odd_server
from tests.support.endpoint import Endpoint, Recorder
from tests.support.mcp_clients import LEGACY, RawStdio
from tests.support.provider import Provider
from tests.support.servers import TOOLS, Server, executor
from toolkernel import Effect, ErrorKind

pytestmark = pytest.mark.slow

ZEROS = 1_000_001
TEXT = json.dumps([0] * ZEROS).encode()


class Dense(Recorder):
    def respond(self):
        as_json = {"content-type": "application/json"}
        if self.path != "/mcp":
            self.send(int(self.path[1:]), as_json, TEXT)
        elif self.command == "POST" and "id" in (request := json.loads(self.body)):
            self.send(200, as_json, mcp_odd_server.reply_to(request).encode())
        else:
            self.send(202 if self.command == "POST" else 405, {}, b"")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with Endpoint(Dense) as site, Provider() as provider:
        config = (
            executor("http", name="found", method="GET", url=f"{site.url}/200")
            + executor("http", name="missing", method="GET", url=f"{site.url}/404")
            + executor("grpc", target=provider.address)
            + executor("mcp", prefix="http_", url=f"{site.url}/mcp")
            + executor(
                "mcp", prefix="stdio_", command=[sys.executable, Path(mcp_odd_server.__file__)]
            )
        )
        server = Server(tmp_path_factory.mktemp("remote"), config, test_tools=False).start()
        yield server.client()
        server.close()


@pytest.mark.parametrize("tool_name", ["found", "missing", "reply"])
def test_a_dense_output_is_kept_as_it_was_written(client, tool_name):
    result = client.execute(tool_name, {"zeros": ZEROS} if tool_name == "reply" else {})
    assert result.is_success == (tool_name != "missing")
    assert client.read_artifact(result.output_artifact) == TEXT  # An encoder would drop the spaces.


@pytest.mark.parametrize("prefix", ["http_", "stdio_"])
def test_a_dense_mcp_answer_fails_only_its_own_call(client, prefix):
    result = client.execute(f"{prefix}fs_read", {"zeros": ZEROS})
    assert (result.error.kind, result.effect) == (ErrorKind.OUTPUT_ERROR, Effect.POSSIBLE)
    assert "past the limit" in result.content
    assert client.execute(f"{prefix}fs_read", {"zeros": 2}).output == {"zeros": [0, 0]}


def test_so_does_a_providers_message_of_too_many_fields(client):
    result = client.execute("reply", {"media_count": 50_000})
    assert (result.error.kind, result.effect) == (ErrorKind.OUTPUT_ERROR, Effect.POSSIBLE)
    assert "too many fields" in result.content


def test_a_dense_request_on_stdio_is_refused_and_the_next_is_served(tmp_path):
    with RawStdio(LEGACY, TOOLS, "--store", tmp_path / "store.db") as client:
        client.shake_hands()
        refused = client.call("echo", {"zeros": [0] * 1_100_000}, id=7)
        assert (refused["id"], "JSON values" in refused["error"]["message"]) == (7, True)
        assert "result" in client.call("echo")

"""The kernel under the official MCP clients for TypeScript, of 2026-07-28 and of 2025."""

import json
import os
import signal
import subprocess
import uuid
from base64 import b64decode
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.calls import eventually, is_running
from tests.support.servers import COMMAND, ROOT, Server, executor

TOOLS = ROOT / "tests/support/mcp_client_tools.py"
SDK_MAJOR_VERSIONS = {"2026-07-28": "2", "2025-11-25": "1"}
CHARGE = "shop_charge_15571049"  # This is the alias of shop.charge.


class McpClient:
    """One connection of an SDK's client, in a Node process of its own."""

    def __init__(self, protocol, target):
        driver = Path(__file__).with_name("dist") / "mcp.js"
        self._process = subprocess.Popen(
            ["node", driver, SDK_MAJOR_VERSIONS[protocol], *target],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def wait_until_connected(self):
        greeting = self.read()
        self.protocol, self.child_pid = greeting["protocol"], greeting["pid"]

    def send(self, do, **fields):
        print(json.dumps({"do": do, **fields}), file=self._process.stdin, flush=True)

    def read(self):
        return json.loads(self._process.stdout.readline())

    def start(self, name, arguments, key=None):
        meta = {"toolkernel/idempotencyKey": key} if key else {}
        self.send("call", call={"name": name, "arguments": arguments, "_meta": meta})

    def call(self, name, arguments, key=None):
        """Return the result, and keep the reports that came before it in `progress`."""
        self.start(name, arguments, key)
        self.progress = []
        while "progress" in (reply := self.read()):
            self.progress.append(reply["progress"])
        assert "result" in reply, reply
        return reply["result"]

    def close(self):
        self._process.stdin.close()
        try:
            self._process.wait(30)
        finally:
            self._process.kill()
            self._process.stdout.close()


class Deployment:
    """A kernel and a client, which reaches it over HTTP, through `--target`, or by embedding it."""

    def __init__(self, protocol, way, directory, cleanup):
        self.protocol, self.way, self._cleanup = protocol, way, cleanup
        if way == "embedded":
            self._target = [*COMMAND, "mcp", TOOLS, "--store", directory / "toolkernel.db"]
        else:
            config = executor("python", module=TOOLS)
            self._server = Server(directory, config, test_tools=False, http=way == "http")
            cleanup.callback(self._server.close)
            self._server.start()
            relay = [*COMMAND, "mcp", "--target", self._server.address]
            self._target = [f"{self._server.url}/mcp"] if way == "http" else relay
        self._connect()

    def kill_and_reconnect(self):
        if self.way == "embedded":
            os.kill(self.client.child_pid, signal.SIGKILL)
            eventually(lambda: not is_running(self.client.child_pid))
        else:
            self._server.crash_and_restart()
        self.client.close()
        self._connect()

    def _connect(self):
        self.client = McpClient(self.protocol, self._target)
        self._cleanup.callback(self.client.close)
        self.client.wait_until_connected()


@pytest.fixture(
    scope="module",
    params=["2026-07-28 http", "2026-07-28 embedded", "2025-11-25 http", "2025-11-25 target"],
)
def deployment(request, tmp_path_factory):
    with ExitStack() as cleanup:
        yield Deployment(*request.param.split(), tmp_path_factory.mktemp("mcp"), cleanup)


def facts(result):
    return result["_meta"]["toolkernel/result"]


def test_the_client_agrees_on_its_newest_protocol_and_lists_the_tools(deployment):
    assert deployment.client.protocol == deployment.protocol
    deployment.client.send("list")
    tools = {tool["name"]: tool for tool in deployment.client.read()["result"]["tools"]}
    assert set(tools) == {"draw", "decline", CHARGE}
    assert tools["draw"]["description"] == "Draw a chart."
    assert tools["draw"]["inputSchema"]["required"] == ["size"]
    assert tools["draw"]["annotations"]["idempotentHint"]
    assert not tools[CHARGE]["annotations"]["idempotentHint"]


def test_a_call_with_progress_and_an_image(deployment):
    result = deployment.client.call("draw", {"size": 300_000})
    text, image = result["content"]
    assert not result["isError"]
    assert "a chart" in text["text"]
    assert (image["type"], image["mimeType"]) == ("image", "image/png")
    assert b64decode(image["data"]) == b"\x89" * 300_000
    # A report that is repeated rises by a thousandth.
    reports = {
        r["message"]: round(r["progress"]) for r in deployment.client.progress if r.get("total")
    }
    assert list(reports.items()) == [("axes", 25), ("bars", 75)]


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [("decline", {}, "The card was declined."), ("draw", {"size": "large"}, "size")],
    ids=["tool", "input"],
)
def test_a_failure(deployment, name, arguments, cause):
    result = deployment.client.call(name, arguments)
    assert result["isError"]
    assert cause in result["content"][0]["text"]
    assert "structuredContent" not in result


def test_a_cancel_stops_the_tool(deployment, ledger):
    client = deployment.client
    client.start(CHARGE, ledger.held)
    worker = int(client.read()["progress"]["message"])
    assert is_running(worker)
    client.send("cancel")
    assert "the user cancelled" in client.read()["error"]
    eventually(lambda: not is_running(worker))
    assert not client.call(CHARGE, ledger.noted)["isError"]
    assert ledger.lines == ["held", "charged"]


def test_a_cancel_of_a_call_that_has_a_key(deployment, ledger):
    """Over HTTP, a 2026 client cancels by closing its connection, as a proxy's timeout would."""
    client, call = deployment.client, (CHARGE, ledger.held, uuid.uuid4().hex)
    client.start(*call)
    worker = int(client.read()["progress"]["message"])
    client.send("cancel")
    assert "the user cancelled" in client.read()["error"]
    if (deployment.protocol, deployment.way) == ("2026-07-28", "http"):
        client.call("decline", {})  # By now the server has seen the connection close.
        ledger.release()
        assert facts(client.call(*call))["outcome"] == "success"
    else:
        eventually(lambda: not is_running(worker))
        assert facts(client.call(*call))["outcome"] == "cancelled"
    assert ledger.lines == ["held"]


def test_a_key_has_one_effect_through_a_sigkill_and_a_new_connection(deployment, ledger):
    finished = CHARGE, ledger.noted, uuid.uuid4().hex
    interrupted = CHARGE, ledger.held, uuid.uuid4().hex
    first = deployment.client.call(*finished)
    deployment.client.start(*interrupted)
    assert "progress" in deployment.client.read()

    deployment.kill_and_reconnect()

    again = deployment.client.call(*finished)
    assert (facts(first)["replayed"], facts(again)["replayed"]) == (False, True)
    assert again["content"] == first["content"]
    assert again["structuredContent"] == first["structuredContent"]
    unknown = deployment.client.call(*interrupted)
    assert unknown["isError"]
    assert (facts(unknown)["outcome"], facts(unknown)["effect"]) == ("unknown", "possible")
    assert ledger.lines == ["charged", "held"]

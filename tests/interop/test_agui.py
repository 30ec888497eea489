"""The server's endpoint and the example's, under the real @ag-ui/client."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.agui import CONFIG, Thread, answer, charge, ending, front_end
from tests.support.servers import ROOT, Program, token

HOST = """
import asyncio, json, sys
from ag_ui.core import RunAgentInput
from toolkernel import AsyncClient
from toolkernel.agui import Adapter

async def main():
    kernel, approver = (AsyncClient(sys.argv[1], token=token) for token in ("agent", "host"))
    for line in sys.stdin:
        events = Adapter(kernel, approver=approver).run(RunAgentInput.model_validate_json(line))
        print(json.dumps([event.model_dump(mode="json", by_alias=True) async for event in events]))

asyncio.run(main())
"""


@contextmanager
def the_examples(server):
    env = {
        "TOOLKERNEL_TARGET": server.address,
        "TOOLKERNEL_TOKEN": "agent",
        "APPROVER_TOKEN": "host",
    }
    with Program(sys.executable, ROOT / "examples/agui_server.py", 0, env=env) as host:
        yield [f"http://{host.address}/"]


@contextmanager
def the_servers(server):
    headers = {
        "authorization": "Bearer agent",
        "toolkernel-approver-authorization": "Bearer host",
        "toolkernel-actor": "Zo%C3%AB",
    }
    yield [f"{server.url}/ag-ui", json.dumps(headers)]


@pytest.mark.parametrize(
    ("endpoint", "decided_by"), [(the_examples, "host"), (the_servers, "Zoë via host")]
)
def test_each_way_that_a_run_ends(start_server, endpoint, decided_by):
    config = (ROOT / "examples/refund/toolkernel.toml").read_text()
    config = config.replace("shop.py", str(ROOT / "examples/refund/shop.py"))
    server = start_server(config + token("agent") + token("host", roles=["approve"]), http=True)
    with endpoint(server) as arguments:
        driver = ["node", Path(__file__).with_name("agui_driver.js"), *arguments]
        seen = json.loads(subprocess.check_output(driver, text=True).splitlines()[-1])

    assert {name: run["end"] for name, run in seen.items()} == {
        "success": "success",
        "repeat": "success",
        "changed": "RUN_CONFLICT",
        "interrupt": "interrupt",
        "resume": "success",
        "interruptAgain": "interrupt",
        "denial": "success",
        "unasked": "BAD_RESUME",
        "edited": "BAD_RESUME",
        "abandoned": "cancelled",
        "partial": "interrupt",
        "approvedFailure": "EXECUTION_ERROR",
        "afterFailure": "success",
        "frontEnd": "success",
        "split": "interrupt",
        "splitResume": "success",
        "failure": "EXECUTION_ERROR",
        "reconnect": "success",
        "cancel": "cancelled",
        "cancelFirst": "cancelled",
    }
    assert seen["repeat"] == seen["success"]
    assert seen["interruptAgain"] == seen["interrupt"]
    calls = {"call_0": {"tool": "refund", "state": "completed"}}
    assert seen["success"]["state"] == {"page": "orders", "toolCalls": calls}
    assert seen["interrupt"]["last"]["outcome"]["interrupts"][0]["message"] == "Large refund"
    assert '{"refunded":320.0}' in seen["resume"]["results"]
    assert "denied" in seen["denial"]["results"][0]
    assert "card" not in seen["failure"]["last"]["message"]
    assert {run["version"] for run in seen.values()} == {"1.0"}
    assert [each["id"] for each in seen["partial"]["last"]["outcome"]["interrupts"]] == ["call_1"]
    assert seen["frontEnd"]["last"]["outcome"]["pendingToolCallIds"] == ["call_0"]
    assert len(seen["frontEnd"]["results"]) == 1
    assert [len(seen[name]["results"]) for name in ("split", "splitResume")] == [1, 2]
    done = (server.directory / "workspace/shop.log").read_text().splitlines()
    assert done == [
        "refund small 35",
        "refund large 320",
        "refund large 201",
        "refund large 203",
        "once",
    ]
    [approved] = server.client(token="agent").list_calls(session_id="t2", tool_name="refund").calls
    assert approved.approval.decided_by == decided_by


def test_runs_of_the_released_adapter_replay(start_server, released, ledger):
    server = start_server(CONFIG)
    mixed = Thread(("confirm", {}), charge(ledger, "small"))
    paused = Thread(charge(ledger, "large"))
    split = Thread(charge(ledger, "skipped"))
    split.ask(charge(ledger, "last"), first=1)
    inputs = [
        mixed.input(tools=front_end("confirm"), protocolVersion="1.0", state={"n": 1.0}, more=1),
        paused.input(),
        paused.input("r2", answer()),
        split.input(),
    ]

    def serve(program, env):
        command, text = [sys.executable, "-c", program, server.address], map(json.dumps, inputs)
        output = subprocess.check_output(command, input="\n".join(text), env=env, text=True)
        runs = [json.loads(line)[1:] for line in output.splitlines()]
        for interrupt in runs[1][-1]["outcome"]["interrupts"]:
            interrupt.pop("metadata", None)  # Only today's adapter shows the tool's defaults.
        return runs

    before = serve(HOST, os.environ | released)
    assert list(map(ending, before)) == ["UNKNOWN_TOOL", "interrupt", "success", "success"]
    assert serve(HOST, os.environ) == before
    parsing = HOST.replace("import Adapter", "import Adapter, parse_input")
    assert (
        serve(parsing.replace("RunAgentInput.model_validate_json", "parse_input"), None) == before
    )
    assert ledger.lines == ["small", "large", "last"]


def test_a_long_run_keeps_its_stream_alive(start_server, ledger):
    """It waits 10 s for the first comment, which is too long for `make test`."""
    server = start_server(http=True)
    input = Thread(("charge", ledger.held)).input()
    with server.http().stream("POST", "/ag-ui", json=input) as response:
        lines = filter(None, response.iter_lines())
        assert "RUN_STARTED" in next(lines)
        assert next(lines) == ": keep-alive"
        ledger.release()
        assert "RUN_FINISHED" in list(lines)[-1]

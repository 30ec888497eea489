"""The example endpoint, under the real @ag-ui/client."""

import json
import subprocess
import sys
from pathlib import Path

from tests.support.servers import ROOT, Program, token


def test_each_way_that_a_run_ends(start_server):
    config = (ROOT / "examples/refund/toolkernel.toml").read_text()
    config = config.replace("shop.py", str(ROOT / "examples/refund/shop.py"))
    server = start_server(config + token("agent") + token("host", roles=["approve"]))
    env = {
        "TOOLKERNEL_TARGET": server.address,
        "TOOLKERNEL_TOKEN": "agent",
        "APPROVER_TOKEN": "host",
    }
    with Program(sys.executable, ROOT / "examples/agui_server.py", 0, env=env) as host:
        driver = ["node", Path(__file__).with_name("agui_driver.js"), f"http://{host.address}/"]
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
    done = (server.directory / "shop.log").read_text().splitlines()
    assert done == ["refund small 35", "refund large 320", "once"]
    [approved] = server.client(token="agent").list_calls(session_id="t2", tool_name="refund").calls
    assert approved.approval.decided_by == "host"

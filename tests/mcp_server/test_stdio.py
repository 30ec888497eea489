"""`toolkernel mcp`, with a kernel of its own and with --target."""

import os
import signal
from pathlib import Path

import pytest
from mcp_types import ElicitResult

from tests.support.calls import Session
from tests.support.mcp_clients import (
    LEGACY,
    MODERN,
    RawStdio,
    call_params,
    claudes_id,
    facts,
    keyed,
    over_stdio,
    unkeyed,
)
from tests.support.servers import TOOLS, rule, run_cli

ODD_TOOLS = Path(__file__).with_name("odd_tools.py")


@pytest.mark.slow
async def test_an_embedded_kernel_serves_tools_that_print_and_read(tmp_path):
    (config := tmp_path / "kernel.toml").write_text(
        "[server]\nmcp_elicitation = true\n" + rule('tool == "add"', "approve")
    )

    async def elicit(context, params):
        return ElicitResult(action="accept", content={"approve": True})

    arguments = [TOOLS, ODD_TOOLS, "--config", config]
    async with over_stdio(MODERN, *arguments, elicitation_callback=elicit) as client:
        assert (await client.call_tool("chat")).content[0].text == "no input"
        assert (await client.call_tool("noisy")).content[0].text == "intact"
        assert (await client.call_tool("add", {"a": 2**70, "b": 1})).content[0].text == str(
            2**70 + 1
        )
    assert (tmp_path / "toolkernel.db").exists()


@pytest.mark.slow
def test_an_embedded_kernel_drains_and_its_successor_waits_for_the_store(tmp_path, ledger):
    (work := tmp_path / "work").mkdir()
    options = {"cwd": work, "env": os.environ | {"XDG_STATE_HOME": str(tmp_path / "state")}}
    meta = claudes_id()
    with RawStdio(LEGACY, TOOLS, **options) as first:
        first.shake_hands()
        first.start("charge", ledger.held, meta)
        first.process.stdin.close()  # A client does these two things, in this order.
        first.process.send_signal(signal.SIGTERM)
        first.wait_for_log("shutting down")
        with RawStdio(MODERN, TOOLS, **options) as second:
            second.wait_for_log("waiting for another `toolkernel mcp`")
            ledger.release()
            assert first.answer()["result"]["content"][0]["text"] == "done"
            assert first.process.wait() == 0

            second.notify("tools/call", call_params("charge", ledger.held, meta))
            second.process.stdin.close()
            result = second.answer()["result"]
            assert facts(result)["replayed"] and not result["isError"]
            assert second.process.wait() == 0
    assert len(ledger.lines) == 1
    assert not list(work.iterdir()) and len(list(tmp_path.glob("state/toolkernel/*.db"))) == 1


@pytest.mark.slow
def test_only_an_explicit_cancel_passes_through_to_the_target(mcp_server, boss, ledger):
    with RawStdio(MODERN, "--target", mcp_server.address, "--token", "boss") as relay:
        relay.start("succeed_when_stopped", {}, keyed(boss), id=7)
        relay.notify("notifications/cancelled", {"requestId": 7})
        assert boss.result().is_cancelled

        other = Session(boss.client, f"{boss.id}-other")
        relay.start("charge", ledger.held, unkeyed(other))
        relay.process.stdin.close()
        relay.process.send_signal(signal.SIGTERM)
        assert relay.process.wait() == 0
        assert relay.process.stderr.read() == ""
    ledger.release()
    assert other.result("").is_success


@pytest.mark.slow
def test_a_call_with_no_key_goes_on_through_the_targets_crash(start_server, ledger):
    server = start_server(rule('tool == "charge"', "approve"))
    with RawStdio(LEGACY, "--target", server.address, capabilities={"elicitation": {}}) as relay:
        relay.shake_hands()
        assert "awaits approval" in relay.start("charge", ledger.noted, {})["message"]
        server.crash_and_restart()
        [call] = server.client().list_calls().calls
        server.client().decide(call.id, "approve")
        while "result" not in (message := relay.read()):
            assert message["method"] == "notifications/progress"  # Elicitation is off.
        assert message["result"]["content"][0]["text"] == "done"
    assert len(ledger.lines) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["t.py", "--target", "127.0.0.1:1"], "cannot be combined"),
        (["--store", "x"], "needs a config"),
    ],
)
def test_contradictory_options_are_refused(arguments, message):
    done = run_cli("mcp", *arguments, input="")
    assert done.returncode == 2 and message in done.stderr

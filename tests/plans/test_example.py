"""The refund example: from the command line, and with its server killed at each step."""

import json
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import pytest
from ruamel.yaml import YAML

from tests.support import sampling
from tests.support.servers import ROOT, TOOLS
from toolkernel import RunState

EXAMPLE = ROOT / "examples/refund"
PLAN = YAML(typ="safe", pure=True).load(EXAMPLE / "plan.yaml")
CONFIG = (EXAMPLE / "toolkernel.toml").read_text().replace("shop.py", str(EXAMPLE / "shop.py"))
ENDINGS = {
    "large": (RunState.SUCCEEDED, ["restock large", "refund large 320", "notify large"]),
    "closed-card": (RunState.FAILED, ["restock closed-card", "unstock closed-card"]),
}


def carry_out(client, order_id):
    options = {"run_id": "r", "facts": {"order_id": order_id}, "through_approvals": False}
    while (run := client.plans.run(PLAN, **options)).state is RunState.AWAITING_APPROVAL:
        client.decide("r/refund", "approve", turn=-1)
    return run


KILLS = list(product(ENDINGS, ["before", "after"]))


@pytest.mark.parametrize(("order_id", "when"), sampling.size(whole=KILLS, sample=KILLS[1::2]))
def test_a_kill_at_each_position_of_the_ledger(start_server, order_id, when):
    ending, effects = ENDINGS[order_id]
    position, size, hooks = 2, 2, [f"{TOOLS.with_name('kill_switch.py')}:hook"]
    while position <= size:
        server = start_server(CONFIG, hooks=hooks, test_tools=False)
        (server.directory / "kill_at").write_text(f"{when} {position}")
        with ThreadPoolExecutor() as threads:
            waiting = threads.submit(carry_out, client := server.client(), order_id)
            assert server.wait() == -9
            server.start()
            run = waiting.result()
        done = (server.directory / "shop.log").read_text().splitlines()
        if any(task.state == "lost" for task in run.tasks):
            assert done == effects[: len(done)]
        else:
            assert (run.state, done) == (ending, effects)
            size = len(list(client.plans.ledger("r")))
        # The entries of one commit stand or fall together, so they are one place to be killed at.
        position = int((server.directory / "killed").read_text()) + 1
        position += sampling.skipped(f"{order_id} {when} {position}", at_most=24)
        server.close()
    assert position > 15


@pytest.mark.slow
def test_the_commands(start_server, tmp_path):
    server = start_server(CONFIG, test_tools=False)

    def run(order_id):
        facts = json.dumps({"order_id": order_id})
        return server.cli("plan", "run", EXAMPLE / "plan.yaml", "--id", order_id, "--facts", facts)

    disputed, closed = run("disputed"), run("closed-card")
    assert (disputed.returncode, closed.returncode) == (0, 1)
    assert "escalate: succeeded" in disputed.stderr
    assert "compensated" in closed.stdout
    assert server.cli("plan", "resume", "closed-card").returncode == 1
    assert json.loads(server.cli("plan", "show", "closed-card", "--json").stdout)["resumes"] == 1
    assert "example.com" not in server.cli("plan", "ledger", "disputed").stdout
    graph = server.cli("plan", "graph", "disputed").stdout
    assert 't2["restock: restock<br>skipped"]:::skipped' in graph
    assert 't1 -->|"outputs.risk.riskTier #61;#61; #34;HIGH#34;"| t4' in graph

    acm = {
        "id": "a",
        "capabilityRef": "assess_risk",
        "input": {"disputes": 0},
        "successCriteria": ["Rated"],
    }
    for tasks, code, sign in (
        ([acm], 0, "LOW"),
        ([{**acm, "retyr": {}}], 2, "'retyr' (did you mean 'retry'?)"),
    ):
        (file := tmp_path / "plan.json").write_text(json.dumps({"tasks": tasks}), "utf-8-sig")
        done = server.cli("plan", "run", file)
        assert (done.returncode, sign in done.stdout + done.stderr) == (code, True)

"""Each limited slot is shared in turn between scopes, and in order within one."""

import pytest

from tests.support.calls import Session
from tests.support.servers import TOOLS, executor, token

TENANTS = token("noisy", scope="noisy") + token("quiet", scope="quiet")


@pytest.mark.parametrize(
    ("workers", "settings"),
    [
        (1, ""),
        (4, "max_concurrency = 1"),
        (1, "max_concurrency = 50"),
    ],
    ids=["workers", "max_concurrency", "both"],
)
def test_a_call_behind_another_tenants_queue_gets_the_next_slot(
    start_server, ledger, workers, settings
):
    tools = executor("python", module=TOOLS, max_workers=workers)
    server = start_server(f"{TENANTS}{tools}[tools.charge]\n{settings}", test_tools=False)
    noisy, quiet = (Session(server.client(token=name), "s") for name in ("noisy", "quiet"))
    noisy.start("charge", {**ledger.held, "name": "running"})
    queue = [noisy.call("charge", {**ledger.noted, "name": f"n{n}"}) for n in range(200)]
    noisy.client.submit_batch(queue, wait=False)
    for id in ("q0", "q1"):
        quiet.submit("charge", {**ledger.noted, "name": id}, id=id, wait=False)
    ledger.release()
    assert quiet.result("q1").is_success
    assert ledger.lines[:4] == ["running", "q0", "n0", "q1"]


def test_a_tools_slot_is_not_held_behind_one_tenants_queue_for_workers(start_server, ledger):
    tools = executor("python", module=TOOLS, max_workers=1)
    server = start_server(f"{TENANTS}{tools}[tools.fetch]\nmax_concurrency = 1", test_tools=False)
    noisy, quiet = (Session(server.client(token=name), "s") for name in ("noisy", "quiet"))
    noisy.start("charge", {**ledger.held, "name": "running"})
    queue = [noisy.call("charge", {**ledger.noted, "name": f"n{n}"}) for n in range(50)]
    noisy.client.submit_batch(queue, wait=False)
    noisy.submit("fetch", {**ledger.noted, "name": "holder"}, id="holder", wait=False)
    quiet.submit("fetch", {**ledger.noted, "name": "quiet"}, id="c", wait=False)
    ledger.release()
    assert quiet.result().is_success
    assert ledger.lines[:3] == ["running", "holder", "quiet"]


def test_one_tenants_calls_of_different_tools_get_workers_in_order(start_server, ledger):
    tools = executor("python", module=TOOLS, max_workers=1)
    server = start_server(f"{tools}[tools.fetch]\nmax_concurrency = 5", test_tools=False)
    session, names = Session(server.client(), "s"), ["w", "x", "y", "z"]
    session.start("charge", {**ledger.held, "name": "running"})
    for name, tool in zip(names, ["charge", "fetch"] * 2, strict=True):
        session.submit(tool, {**ledger.noted, "name": name}, id=name, wait=False)
    ledger.release()
    assert session.result("z").is_success
    assert ledger.lines == ["running", *names]

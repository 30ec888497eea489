"""Two servers on one PostgreSQL store."""

import asyncio
import signal
import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count, islice, product

import psycopg
import pytest

from tests.support.calls import Session, eventually, is_running, refusal
from tests.support.servers import executor, rule, run_cli
from toolkernel import AsyncClient, Client, ErrorKind, Event, EventSink, RunState, ToolCall
from toolkernel_server import embed
from toolkernel_server.kernel.scheduling.batch_tracker import BatchTracker
from toolkernel_server.store.sql.store import SqlStore
from toolkernel_server.store.transfer import TABLES

RULES = rule('tool == "leak" || tool == "order"', "approve")


@pytest.fixture
def pair(start_server, cluster):
    def start(config=RULES, **settings):
        store = cluster.new_database()
        with ThreadPoolExecutor() as threads:  # Together, so that their migrations race.
            servers = list(
                threads.map(lambda _: start_server(config, store=store, **settings), "ab")
            )
        return *servers, *(Session(server.client(), "s") for server in servers)

    return start


def test_any_replica_serves_any_rpc(pair, ledger):
    _, _, here, there = pair()
    watch = there.client.watch()
    here.start("charge", ledger.held)
    with ThreadPoolExecutor() as threads:
        attached = threads.submit(there.submit, "charge", ledger.held, id="c")
        assert there.cancel("c") == 1
        assert attached.result().result.is_cancelled
    here.submit("order", {"qty": 1}, id="ask", wait=False)
    assert there.submit("order", {"qty": 1}, id="ask", through_approvals=False).result is None
    there.decide("ask", "approve")
    assert there.execute("order", {"qty": 1}, id="ask").is_success
    assert there.client.read_artifact(here.execute("save", {"data": "x"}).output) == b"x"
    assert [s.execute("produce", {"what": "nul"}, id="nul").content for s in (here, there)] == [
        "a\0b"
    ] * 2
    plan = {"tasks": [{"id": "a", "tool_name": "hang"}]}
    here.client.plans.run(plan, run_id="r", wait=False)
    there.client.plans.cancel("r")
    assert there.client.plans.run(plan, run_id="r").state is RunState.CANCELLED
    events = list(here.client.watch(after_sequence=0, stop_at_end=True))
    assert list(islice(watch, len(events))) == events


def test_fifty_calls_with_one_business_key_have_one_effect(pair, ledger):
    *_, here, there = pair('[tools.charge]\nunique_by = ["/input/name"]\n')
    sessions = [Session((here, there)[number % 2].client, f"s{number}") for number in range(50)]
    order = {**ledger.noted, "name": "order-1"}
    with ThreadPoolExecutor(50) as threads:
        results = list(threads.map(lambda session: session.execute("charge", order), sessions))
    assert {result.output for result in results} == {"order-1"}
    assert ledger.lines == ["order-1"]


def test_a_repeat_is_held_although_the_first_calls_dead_replica_still_has_its_lease(pair, ledger):
    first, _, here, there = pair(lease=3)
    here.start("charge", ledger.held, id="first")
    there.start("charge", ledger.held, id="beside")
    first.kill()
    repeat = there.submit("charge", ledger.held)
    assert (repeat.result.error.kind, repeat.call.repeat_of.id) == (ErrorKind.DENIED, "first")
    assert len(ledger.lines) == 2


def test_any_replica_streams_live_output(pair, ledger):
    first, _, here, there = pair()
    script = f"echo one; until test -e {ledger.held['until']}; do sleep 0.01; done; echo two"
    here.submit("sh", {"script": f"{script}; sleep 600"}, id="c", wait=False)
    assert next(pieces := there.client.stream_output("c", session_id="s")).data == b"one\n"
    ledger.release()
    assert next(pieces).data == b"two\n"
    first.kill()
    assert list(pieces) == [] and there.result().is_unknown


def test_a_dead_replicas_calls_and_runs_are_taken_over(pair, ledger):
    first, _, here, there = pair()
    here.start("one_by_one", ledger.held)
    here.submit("one_by_one", id="queued", wait=False)
    here.submit("leak", id="secret", secrets={"key": "hush"}, wait=False)
    plan = {"tasks": [{"id": "a", "tool_name": "fetch", "input": ledger.held}]}
    here.client.plans.run(plan, run_id="r", wait=False)
    first.kill()
    ledger.release()
    assert there.result().is_unknown
    assert there.result("queued").is_success
    assert there.client.plans.run(plan, run_id="r").state is RunState.SUCCEEDED
    there.decide("secret", "approve")
    first.start()  # It is sent again to the replica that did not inherit it.
    assert here.execute("leak", id="secret", secrets={"key": "hush"}).output["length"] == 4


async def test_a_call_that_is_taken_over_while_it_is_being_decided_goes_on(
    start_server, cluster, tmp_path, monkeypatch
):
    owner = start_server(RULES, store=(store := cluster.new_database()))
    Session(owner.client(), "s").submit("order", {"qty": 1}, id="c", wait=False)
    inherit, write, is_inherited = BatchTracker.inherit, SqlStore.write, asyncio.Event()

    def inherit_and_tell(tracker, claim):
        inherit(tracker, claim)
        is_inherited.set()

    async def write_after_the_takeover(*arguments, **options):
        if not is_inherited.is_set():
            owner.signal(signal.SIGTERM)
            await is_inherited.wait()
        return await write(*arguments, **options)

    monkeypatch.setattr(BatchTracker, "inherit", inherit_and_tell)
    monkeypatch.setattr(SqlStore, "write", write_after_the_takeover)
    (config := tmp_path / "no_tools.toml").touch()
    async with embed(config, store=store) as heir, asyncio.timeout(20):
        await heir.decide("c", "deny", session_id="s")
        ending = await anext(heir.watch(after_sequence=0, kinds=["tool_failed"]))
    assert ending.result.error.kind is ErrorKind.DENIED


async def test_callers_that_wait_through_a_takeover_send_their_secrets_again(pair):
    first, second, _, there = pair(lease=3)
    target, sink = f"ipv4:{first.address},{second.address}", EventSink()
    sink.on(Event, lambda event: None)
    async with AsyncClient(target) as on_the_loop, asyncio.timeout(60):
        with Client(target) as blocking:
            submits = [on_the_loop.submit, partial(asyncio.to_thread, blocking.submit)]
            waiting = {}
            for id, (submit, each) in zip("abcd", product(submits, [None, sink]), strict=True):
                call = ToolCall.of("leak", id=id, session_id="s")
                waiting[id] = asyncio.create_task(submit(call, secrets={"key": "hush"}, sink=each))
                await asyncio.to_thread(there.next, "approval_requested", id)
            first.kill()  # The callers reach the other replica before it has taken their calls.
            for id in waiting:
                there.decide(id, "approve")
            replies = await asyncio.gather(*waiting.values())
    assert [reply.result.output["length"] for reply in replies] == [4] * 4


def test_a_replica_that_was_frozen_past_its_lease_cannot_report(pair, ledger):
    first, _, here, there = pair(lease=3)
    here.start("charge", ledger.held)
    first.signal(signal.SIGSTOP)
    ledger.release()
    lost = there.result()
    first.signal(signal.SIGCONT)
    assert lost.is_unknown
    assert here.execute("charge", ledger.held, id="c") == lost
    assert here.execute("echo").is_success
    assert there.steps() == ["started", "lost"]
    assert "lease has ended" in first.log


def test_a_replica_that_freezes_within_a_write_holds_nobody_up(pair):
    first, _, here, there = pair(lease=3)
    with ThreadPoolExecutor() as threads:
        with psycopg.connect(first.store) as blocker:
            blocker.execute(f"SELECT pg_advisory_xact_lock({zlib.crc32(b'default')})")
            frozen = threads.submit(here.execute, "echo")
            eventually(lambda: first.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
            first.signal(signal.SIGSTOP)
        assert there.execute("echo").is_success
        eventually(lambda: len(first.sql("SELECT 1 FROM owners")) == 1)
        first.signal(signal.SIGCONT)
        assert frozen.result().is_success


def test_a_replica_that_cannot_renew_stops_its_tools(pair, cluster):
    first, _, here, _ = pair(lease=3, kill_grace=600)
    pids, health = here.start("spin", {"how": "loop"}), first.health()
    assert next(health) == "SERVING"
    cluster.crash()
    try:
        assert next(health) == "NOT_SERVING"
        eventually(lambda: not any(map(is_running, pids)))
    finally:
        cluster.start()
    assert here.result().is_unknown
    assert here.execute("echo").is_success


BLOCKING_TOOL = """
import pathlib, time, toolkernel

@toolkernel.tool
async def block_the_loop(ledger: str, until: str) -> None:
    pathlib.Path(ledger).write_text("blocking")
    while not pathlib.Path(until).exists():
        time.sleep(0.01)
"""


def test_a_blocked_event_loop_stops_no_tool_while_the_lease_is_renewed(
    start_server, cluster, ledger, tmp_path
):
    (module := tmp_path / "blocking.py").write_text(BLOCKING_TOOL)
    server = start_server(executor("python", module=module), store=cluster.new_database(), lease=3)
    session, finish = Session(server.client(), "s"), tmp_path / "finish"
    session.start("charge", {"until": str(finish)})
    with ThreadPoolExecutor() as threads:
        blocked = threads.submit(session.execute, "block_the_loop", ledger.held)
        try:
            eventually(lambda: ledger.lines)
            [(first,)] = server.sql("SELECT expires_at FROM owners")
            eventually(lambda: server.sql(f"SELECT 1 FROM owners WHERE expires_at > {first} + 3e6"))
        finally:
            ledger.release()
    finish.touch()
    assert blocked.result().is_success
    assert session.result().is_success
    assert "lease" not in server.log


def test_a_rolling_restart_under_load_shows_no_error(pair, ledger):
    *servers, _, _ = pair()
    ids, results, going = count(), [], True

    def call_on(client):
        while going:
            name = f"n{next(ids)}"
            results.append(
                client.execute(
                    "sh", {"script": f"sleep 0.05; echo {name} >> {ledger.noted['ledger']}"}
                )
            )

    target = "ipv4:" + ",".join(server.address for server in servers)
    with Client(target) as client, ThreadPoolExecutor(8) as threads:
        lanes = [threads.submit(call_on, client) for _ in range(8)]
        try:
            for server in servers * 2:
                before = len(results)
                eventually(lambda before=before: len(results) > before + 30)
                server.signal(signal.SIGTERM)
                assert server.wait() == 0
                server.start()
        finally:
            going = False
        [lane.result() for lane in lanes]
    assert all(result.is_success for result in results)
    assert len(set(ledger.lines)) == len(ledger.lines) == len(results)


def test_a_copy_keeps_everything_and_a_copied_backup_is_still_a_backup(
    start_server, cluster, tmp_path
):
    server = start_server(RULES, store="toolkernel.db")
    old, store = Session(server.client(), "s"), server.directory / "toolkernel.db"
    saved = old.execute("save", {"data": "a\0b"}, id="c")
    old.submit("order", {"qty": 1}, id="ask", wait=False)
    old.client.plans.run({"tasks": [{"id": "a", "tool_name": "echo"}]}, run_id="r")
    old.cancel("early")
    events, digest = old.events(), old.client.plans.verify_ledger("r")

    url, backup = cluster.new_database(), tmp_path / "backup.db"
    assert "in use" in run_cli("store", "copy", store, url).stderr
    assert [run_cli("store", "backup", store, backup).returncode for _ in range(2)] == [0, 2]
    server.kill()
    assert "copied 3 calls" in run_cli("store", "copy", store, url).stdout
    assert "not empty" in run_cli("store", "copy", store, url).stderr
    new = Session(start_server(RULES, store=url).client(), "s")
    assert (new.events(), new.client.plans.verify_ledger("r")) == (events, digest)
    assert new.client.read_artifact(saved.output) == b"a\0b"
    new.decide("ask", "approve")
    assert new.result("ask").is_success
    assert new.execute("echo", id="early").is_cancelled
    with refusal("ALREADY_EXISTS"):
        new.execute("echo", id="c")

    run_cli("store", "copy", backup, url := cluster.new_database()).check_returncode()
    restored = Session(start_server(RULES, store=url).client(), "s")
    assert restored.result("ask").is_unknown
    assert restored.events()[: len(events)] == events


def test_both_stores_have_one_schema_and_refuse_a_newer(start_server, cluster):
    embedded, shared = (
        start_server(store="toolkernel.db"),
        start_server(store=cluster.new_database()),
    )
    ours = embedded.sql(
        "SELECT t.name, c.name, c.cid + 1 FROM sqlite_master t, pragma_table_info(t.name) c "
        f"WHERE t.name IN ({TABLES})"
    )
    theirs = shared.sql(
        "SELECT table_name, column_name, ordinal_position FROM information_schema.columns "
        "WHERE table_schema = 'public' AND column_name NOT IN ('last_commit', 'version', 'format')"
    )
    assert sorted(ours) == sorted(theirs)
    shared.sql("INSERT INTO toolkernel_format VALUES (99)")
    assert (
        "upgrade toolkernel"
        in run_cli("serve", "--listen", "127.0.0.1:0", cwd=shared.directory).stderr
    )

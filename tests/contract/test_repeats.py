"""Once: a model's own retry does not act twice. tests/sim/scripts/ has the orders of events."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.calls import Session, eventually
from tests.support.servers import TOOLS, executor
from toolkernel import Effect, ErrorKind, UnavailableError
from toolkernel.v1.call_pb2 import ToolCall
from toolkernel.v1.kernel_pb2 import ExecuteRequest
from toolkernel_server import ConfigError, embed

UNIQUE = (
    '[tools.charge]\nunique_by = ["/input/name"]\n[tools.fail]\nunique_by = ["/input/ledger"]\n'
)


def is_held(reply, by):
    denial = (reply.result.error.kind, reply.result.effect, reply.call.repeat_of.id)
    return denial == (ErrorKind.DENIED, Effect.NONE, by)


@pytest.mark.parametrize("tool", ["crash", "die"])
def test_a_retry_is_held_until_a_person_has_settled_the_first(session, ledger, tool):
    session.execute(tool, ledger.noted, id="first")
    assert is_held(session.submit(tool, ledger.noted, id="second"), by="first")
    assert session.events("second")[-1].call.repeat_of.id == "first"

    session.client.resolve("first", "applied", session_id=session.id, output="found")
    assert session.execute(tool, ledger.noted).output == "found"
    assert "have taken effect" in session.execute(tool, ledger.noted, id="first").content
    assert len(ledger.lines) == 1


@pytest.mark.usefixtures("each_transport")
def test_a_retry_gets_the_result_that_a_deadline_cut_off(server, session, ledger):
    text = session.call("charge", ledger.held).input_json
    first = ToolCall(id="first", session_id=session.id, tool_name="charge", input_json=text)
    is_lost = f"SELECT 1 FROM calls WHERE session_id = '{session.id}' AND caller_lost > 0"
    session.start("charge", ledger.held, id="first")
    while not server.sql(is_lost):  # A request can also expire before the server has taken it.
        with pytest.raises(UnavailableError):
            server.transport().unary("Execute", ExecuteRequest(call=first), timeout=0.1)
    ledger.release()
    retry = session.submit("charge", ledger.held)

    assert (retry.result.output, retry.call.repeat_of.id) == ("done", "first")
    assert len(ledger.lines) == 1
    assert session.submit("charge", ledger.held).call.attempt == 1


async def test_a_business_key_that_no_input_can_have_is_refused(tmp_path):
    config = executor("python", module=str(TOOLS)) + '\n[tools.charge]\nunique_by = ["/input/nmae"]'
    (tmp_path / "toolkernel.toml").write_text(config)
    with pytest.raises(ConfigError, match="has no 'nmae'; did you mean '/input/name'"):
        async with embed(tmp_path / "toolkernel.toml"):
            pass


def test_spelling_makes_no_difference(session):
    session.execute("hang", "{}", id="first", timeout=0.01)
    assert is_held(session.submit("hang", " "), by="first")


def test_an_idempotent_retry_has_the_first_key_and_settles_it(session, ledger):
    session.start("fetch", ledger.held, id="first")
    session.cancel("first")
    assert session.result("first").effect is Effect.POSSIBLE
    ledger.release()
    session.execute("fetch", ledger.held, id="second")

    first = session.get("first")
    assert first.idempotency_key == session.get("second").idempotency_key
    assert first.call.resolution.output == "done"


def test_holds_and_business_keys_outlast_a_crash(start_server, ledger):
    server = start_server(UNIQUE)
    session = Session(server.client(), "s")
    order = {**ledger.noted, "name": "order-1"}
    with ThreadPoolExecutor(10) as threads:
        sessions = [Session(session.client, f"s{number}") for number in range(10)]
        results = list(threads.map(lambda each: each.execute("charge", order), sessions))
    assert {result.output for result in results} == {"order-1"}
    session.start("one_by_one", ledger.held, id="first")
    server.crash_and_restart()

    assert is_held(session.submit("one_by_one", ledger.held), by="first")
    assert session.execute("charge", order).output == "order-1"
    assert "/input/until" in session.execute("charge", {**order, "until": "x"}).content
    assert len(ledger.lines) == 2
    freed = {"ledger": f"{ledger.noted['ledger']}.2", "times": 1}
    assert [session.submit("fail", freed).call.attempt for _ in range(3)] == [1, 1, 0]


@pytest.mark.slow
def test_an_exception_holds_only_until_the_tools_code_changes(start_server, tmp_path):
    imports = "from toolkernel import tool\nfrom helper import LIMIT\n"
    (tmp_path / "own.py").write_text(f"{imports}@tool\ndef share(): return 6 // LIMIT")
    (tmp_path / "helper.py").write_text("LIMIT = 0")
    server = start_server(executor("python", module="own.py"), directory=tmp_path, test_tools=False)
    session = Session(server.client(), "s")
    session.execute("share", id="first")
    server.crash_and_restart()
    session.client.reload()
    assert is_held(session.submit("share"), by="first")

    (tmp_path / "helper.py").write_text("LIMIT = 2")
    session.client.reload()
    assert session.execute("share", id="mended").output == 3
    assert session.get("mended").idempotency_key == session.get("first").idempotency_key


def test_keys_and_unresolved_calls_outlive_retention(start_server, ledger):
    server = start_server(UNIQUE, retention=0.2, key_retention=1000)
    session = Session(server.client(), "s")
    order = {**ledger.noted, "name": "order-1"}
    session.execute("crash", id="unresolved")
    session.execute("charge", order, id="c")
    eventually(lambda: len(session.client.list_calls().calls) == 1)

    again = session.submit("charge", order, id="c")
    assert (again.replayed, again.call.is_pruned, again.result.outcome) == (True, True, "success")
    assert "no longer kept" in session.execute("charge", order).content
    assert session.steps("unresolved") == ["started", "failed"]
    assert session.execute("charge", {"name": "order-2"}, id="c").output == "order-2"
    assert ledger.lines == ["order-1"]

    eventually(lambda: len(session.client.list_calls().calls) == 1)
    session.client.delete_session("s")
    assert server.sql("SELECT max(mark) < 16 FROM tombstones") == [(True,)]
    server.configure(UNIQUE, retention=0.2, key_retention=0.2)
    server.crash_and_restart()
    eventually(lambda: server.sql("SELECT 1 FROM calls UNION SELECT 1 FROM tombstones") == [])
    assert server.sql("SELECT 1 FROM events") == []


def test_a_tombstone_takes_under_100_bytes(start_server):
    """SQLite's figure includes the index by age. PostgreSQL's leaves out both of its indexes."""
    server, count, hashes = start_server(), 30_000, random.Random(0)
    sessions = [hashes.getrandbits(63) for _ in range(count // 10)]
    rows = [
        (sessions[n // 10], hashes.getrandbits(63), hashes.getrandbits(31), 2**30 + n // 1000)
        for n in range(count)
    ]
    size = "SELECT pg_table_size('tombstones')"
    if "://" not in server.store:
        size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    [[before]] = server.sql(size)
    server.sql(f"INSERT INTO tombstones VALUES {', '.join(map(str, rows))}")
    [[after]] = server.sql(size)
    assert 20 < (after - before) / count < 100

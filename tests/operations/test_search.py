"""Finding a call by what is in it, counting calls, and the overview."""

import json
import re
from datetime import timedelta

import pytest

from tests.support.calls import Session, refusal
from tests.support.servers import rule, table
from toolkernel import ExecutionContext, ToolCall
from toolkernel_server.cli.read_commands import every_call

RULES = rule('tool == "order"', "approve") + table(
    "[tools.log_in]", redact=["/input/password", "/output/token"]
)

ORDER = {
    "order": "A-1001",
    "link": "https://shop.example/orders/ord_9f3k?tab=2",
    "email": "Ann@Example.com",
    "total": 19.99,
    "refund": 20.5,
    "name": "Jörg Müller",
    "address": "東京都港区\nFlat 7",
    "note": 'said "NEAR" OR not; 50% off',
    "host": "10.0.0.10",
}
OTHER = {"order": "A-1002", "lines": [1001, 19, 99], "email": "bob@example.com", "to": "京都 東"}


def found(client, text, **filters):
    return [call.id for call in every_call(client, text=text, **filters)]


@pytest.fixture(scope="module")
def shop(server):
    client = server.client(token="agent")
    client.execute("echo", json.dumps(ORDER), id="order", session_id="shop")
    client.execute("echo", OTHER, id="other", session_id="shop")
    server.client(token="rival").execute("echo", ORDER | {"own": "rivalry"}, id="theirs")
    return client


def test_it_finds_what_support_types(shop):
    for text in [
        *("A-1001", "a-1001", "#A-1001,", "ord_9f3k", "9F3K", "ann@example.com", "19.99", "$19.99"),
        *("20.50", "Müller", "MÜLLER", "muller", "Mu\u0308ller", "\uff21-1001", "東京", "港区"),
        *("flat", "10.0.0.10", "  jörg   19.99 ", '"A-1001"', "NEAR OR", "NEAR(or", "50%"),
        *("not* ^said", "order:A-1001", "'ann' & !flat | (off):*", "ann\0example", "ann -"),
    ]:
        assert found(shop, text) == ["order"], text
    assert found(shop, "example.com") == ["other", "order"]
    assert found(shop, "example.com", oldest_first=True, page_size=1) == ["order", "other"]
    assert found(shop, "99") == ["other"]
    assert found(shop, " ", session_id="shop") == ["other", "order"]


def test_it_finds_no_part_of_a_word_and_obeys_no_operator(shop):
    for text in [
        *("A-100", "Müll", "Müll*", "Müll%", "M_ller", "9.99", "10.0.0.1", "1001-A", "u00fc"),
        *("nflat", "ann bob", "ann OR bob", "ann | bob", "*", '"', "%", "\\", "rivalry"),
    ]:
        page = shop.list_calls(text=text, with_count=True)
        assert (page.calls, page.count, page.is_incomplete) == ((), 0, False), text
    with refusal("INVALID_ARGUMENT", "text"):
        shop.list_calls(text="x" * 1025)


def test_it_finds_ids_results_and_what_has_just_happened(session, oncall):
    client, context = session.client, ExecutionContext(caller_id="user-77")
    key = session.execute("whereabouts", id="toolu_01AbC", context=context).output["key"]
    session.execute("fail", {"ledger": ""}, id="failed", metadata={"ticket": "T-5150"})
    session.execute("echo", "{broken Gr\\u00fc\\u00dfe", id="invalid")
    session.execute("echo", {"body": json.dumps({"name": "Núñez 𠮷田"})}, id="nested")
    session.execute("die", id="lost")
    for text in ("toolu_01AbC", key, "user-77", f"whereabouts {session.id}"):
        assert found(client, text) == ["toolu_01AbC"], text
    assert found(client, f"{session.id} no T-5150") == ["failed"]
    assert found(client, "grüsse") == ["invalid"] and found(client, "núñez 𠮷田") == ["nested"]
    assert found(client, session.id, effects=["possible"], page_size=1) == ["lost", "failed"]
    states = ["running", "failed", "lost"]
    assert found(client, session.id, states=states, page_size=2) == ["lost", "invalid", "failed"]
    assert found(client, session.id, unresolved=True) == ["lost"]
    assert found(client, session.id, outcomes=["success"], tool_name="fail") == []
    oncall.resolve("lost", "applied", session_id=session.id, output={"charge": "ch_late"})
    assert found(client, "ch_late") == ["lost"]


def test_an_approver_finds_one_customer_among_those_that_wait(server, session):
    boss, waiting = server.client(token="boss"), {"states": ["awaiting_approval"]}
    calls = [session.call("order", {"qty": 1, "note": f"guest{n}"}, id=str(n)) for n in range(60)]
    session.client.submit_batch(calls, wait=False)
    page = boss.list_calls(**waiting, text="guest17", with_count=True, with_input_previews=True)
    assert [call.input_preview for call in page.calls] == ['{"qty":1,"note":"guest17"}']
    assert page.count == 1 and not found(boss, "guest17 null")
    page = boss.list_calls(**waiting, oldest_first=True, page_size=2, with_count=True)
    assert ([call.id for call in page.calls], page.count) == (["0", "1"], 60)
    boss.decide("17", "approve", session_id=session.id)
    session.result("17")
    assert found(boss, "guest17 null") == ["17"] and not found(boss, "guest17", **waiting)
    session.cancel()


def test_only_the_start_of_a_large_call_is_indexed_or_shown(session):
    text = f"opening {'x' * 5000} " + "filler " * 3000 + "middle " + "filler " * 3000 + "closing"
    session.execute("echo", {"v": text}, id="large")
    session.execute("log_in", {"password": "p", "cards": [{"v": text * 2}]}, id="masked")
    session.execute("echo", '{\n  "to": "broken",\n', id="small")
    for text in ("opening", "middle", "x" * 5000):
        assert found(session.client, text[:1000]) == ["large"]
    assert not found(session.client, "closing")
    assert found(session.client, f"masked {session.id}") == ["masked"]
    listed = every_call(session.client, session_id=session.id, with_input_previews=True)
    assert [call.input_preview for call in listed] == [
        '{ "to": "broken",',
        "…",
        '{"v":"opening ' + "x" * 185 + "…",
    ]


def test_the_limit_for_a_masked_call_is_in_bytes_on_either_store(session):
    session.execute("log_in", f'{{"password":"p","how":"broadly {"東" * 23_000}"}}', id="wide")
    assert found(session.client, "wide") == ["wide"] and not found(session.client, "broadly")


def test_a_redacted_value_is_neither_indexed_nor_found(server, session):
    session.execute("log_in", {"password": "swordfish", "how": "politely"}, id="c")
    [call] = session.client.list_calls(text="politely", with_input_previews=True).calls
    assert call.input_preview == '{"password":"[redacted]","how":"politely"}'
    assert not found(session.client, "swordfish") and not found(session.client, "hsifdrows")
    assert not re.search("swordfish|hsifdrows", repr(server.sql("SELECT * FROM call_words")))


def test_a_redact_that_comes_later_hides_what_was_indexed(start_server, config):
    server = start_server(config)
    agent = server.client(token="agent")
    for id in "abcde":
        agent.execute("echo", {"pin" if id in "ace" else "shown": "tulip", "n": id * 3}, id=id)
    key = agent.get_call("a").idempotency_key
    assert found(agent, "tulip") == list("edcba") and found(agent, key) == ["a"]
    server.configure(config + table("[tools.echo]", redact=["/input/pin"]))
    server.client(token="root").reload()
    assert found(agent, "tulip") == list("db") and found(agent, "aaa") == ["a"]
    assert not found(agent, key)
    assert repr(server.sql("SELECT * FROM call_words")).count("tulip") == 4  # Two echo theirs.


def test_an_erased_call_is_found_by_its_key_alone(session, oncall):
    session.execute("echo", {"name": "Zbigniew"}, id="c", context=ExecutionContext(caller_id="zb"))
    assert found(oncall, "zbigniew zb") == ["c"]
    session.execute("echo", {"name": "Zbigniew"}, id="not yet indexed")
    oncall.delete_session(session.id)
    assert not found(oncall, "zbigniew") and not found(oncall, "zb")
    assert found(oncall, session.id) == ["not yet indexed", "c"]


def test_each_number_of_the_overview_is_that_of_a_list(server):
    rival = Session(server.client(token="rival"), "overview")
    client = rival.client
    client.execute_batch([ToolCall.of("fail"), ToolCall.of("made up"), ToolCall.of("echo")])
    rival.submit("order", {"qty": 1}, id="decided later", wait=False)
    rival.submit("order", {"qty": 2}, id="waiting", wait=False)
    client.get_overview()
    rival.cancel("decided later")
    rival.result("decided later")
    for id in ("lost", "held", "held again"):
        rival.execute("die", id=id)
    assert found(client, "", stopped_repeats=True) == ["held again", "held"]
    assert found(client, "held-again", stopped_repeats=True) == ["held again"]

    def listed(tool, **filters):
        def count(**more):
            return client.list_calls(tool_name=tool, with_count=True, **filters, **more).count

        failed = count(outcomes=["failure", "timeout", "unknown"])
        return count(), failed, count(stopped_repeats=True)

    for period, width, length in (("hour", 120, 30), ("day", 3600, 24), ("week", 21600, 28)):
        overview = client.get_overview(period)
        assert (overview.bucket_width, overview.is_incomplete) == (width, False)
        assert [tool.tool_name for tool in overview.tools] == ["die", "order", "echo", "fail"]
        for tool in (overview.all_tools, *overview.tools):
            total = tool.total
            assert (total.calls, total.failed, total.stopped_repeats) == listed(tool.tool_name)
            assert len(tool.buckets) == length
            assert sum(bucket.calls for bucket in tool.buckets) == total.calls
    number, bucket = next(each for each in enumerate(overview.all_tools.buckets) if each[1].calls)
    start, width = overview.start + timedelta(seconds=number * width), timedelta(seconds=width)
    assert listed("", created_after=start, created_before=start + width)[0] == bucket.calls
    needs = [(tool.unresolved, tool.awaiting_approval) for tool in overview.tools]
    assert needs == [(1, 0), (0, 1), (0, 0), (0, 0)]
    assert overview.tools[1].total.median_latency == 0 < overview.tools[2].total.median_latency


def test_the_command_searches(server, shop):
    printed = server.cli("calls", "--search", "müller 19.99", "--token", "agent").stdout
    assert "order" in printed and '"order":"A-1001"' in printed and "other" not in printed

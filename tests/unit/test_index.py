"""The follower and the store's index, with batches of a few calls and chosen orders of events."""

import random
from contextlib import asynccontextmanager
from itertools import count
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from tests.support.changes import PACKAGING, started
from tests.support.servers import Server
from toolkernel import AsyncClient, ToolCall, ToolResult
from toolkernel_server.api.dispatch import Api
from toolkernel_server.assembly import open_kernel
from toolkernel_server.calls import steps
from toolkernel_server.config.loading import read_config
from toolkernel_server.errors import StoreError
from toolkernel_server.indexing import entries, follower, index
from toolkernel_server.indexing.tallies import Tallier, percentile
from toolkernel_server.store import transfer
from toolkernel_server.store.filters import Filter
from toolkernel_server.store.index import Counted
from toolkernel_server.store.protocol import Retention
from toolkernel_server.store.sql import full_text, listing
from toolkernel_server.store.sql import index as sql_index
from toolkernel_server.transports.in_process import InProcessTransport
from toolkernel_server.world import World

TOOLS = """
from toolkernel import tool

@tool
async def note(text: str = "", pin: str = "") -> None: ...

@tool(redact=["/output/code"])
async def issue(text: str) -> dict[str, str]:
    return {"code": text}
"""
CONFIG = """
[server]
store = "{store}"
[[executors]]
kind = "python"
module = "{tools}"
[[rules]]
when = 'tool == "issue"'
effect = "approve"
"""


@pytest.fixture
def serve(tmp_path, monkeypatch):
    monkeypatch.setattr(sql_index, "_CALLS_PER_BATCH", 5)
    monkeypatch.setattr(sql_index, "EVENTS_PER_BATCH", 13)
    monkeypatch.setattr(full_text, "_NEAREST", 6)
    monkeypatch.setattr(full_text, "_FEW_CALLS", 40)
    monkeypatch.setattr(follower, "_TIME_TO_GATHER", 0)
    monkeypatch.setattr(follower, "_LONGEST_WAIT", 600)
    store = Server.cluster.new_database() if Server.cluster else tmp_path / "store.db"
    (tools := tmp_path / f"tools_of_{tmp_path.name}.py").write_text(TOOLS)

    @asynccontextmanager
    async def serving(more="", store=store):
        (file := tmp_path / "toolkernel.toml").write_text(
            CONFIG.format(store=store, tools=tools) + more
        )
        async with open_kernel(read_config(file)) as running:
            await running.start()
            api = Api(running.kernel, running.runs, running.views, authenticator=None)
            client = AsyncClient(_transport=InProcessTransport(api))
            yield SimpleNamespace(
                client=client, store=running.kernel._store, index=running.kernel.index
            )

    return serving


async def notes(server, texts, session_id=""):
    calls = [ToolCall.of("note", {"text": t}, id=str(id), session_id=session_id) for id, t in texts]
    await server.client.execute_batch(calls)


async def found(server, text, **options):
    ids, token = [], ""
    while True:
        page = await server.client.list_calls(text=text, page_token=token, **options)
        assert not page.is_incomplete
        ids += [call.id for call in page.calls]
        if not (token := page.next_page_token):
            return ids


async def stored_words(server):
    query = "SELECT words FROM call_words"
    return repr(await server.store._read("", lambda sql: sql.execute(query).fetchall()))


async def calls_tallied(server):
    return (await server.client.get_overview()).all_tools.total.calls


async def test_pages_hold_exactly_the_calls_that_have_the_words(serve):
    chance, ids, texts = random.Random(0), count(), {}
    async with serve() as server:
        for size in (30, 1, 17, 12):  # The first are indexed backwards, and the rest forwards.
            new = {str(next(ids)): " ".join(chance.choices("pqrstuv", k=3)) for _ in range(size)}
            await notes(server, new.items())
            texts |= new
            for search in ("p", "q r", "s-t", "v u p"):
                terms = [f" {term.replace('-', ' ')} " for term in search.split()]
                passing = [id for id in texts if all(t in f" {texts[id]} " for t in terms)]
                assert await found(server, search, page_size=4) == passing[::-1]
                assert await found(server, search, page_size=9, tool_name="note") == passing[::-1]
                assert await found(server, search, page_size=4, oldest_first=True) == passing
                page = await server.client.list_calls(text=search, page_size=1, with_count=True)
                assert page.count == len(passing)
            assert await calls_tallied(server) == len(texts)


async def test_a_full_page_ends_the_search(serve, monkeypatch):
    """SQLite must neither gather and sort every match, nor walk the calls to find the hits."""

    def steps_for(sql, word):
        steps = []
        sql.set_progress_handler(lambda: steps.append(1), 1)
        search = full_text.Search("default", Filter(), [word], 1)
        positions = [hit.position for hit in full_text.find(sql, search, None, 0)]
        assert listing.list_calls(sql, "default", Filter(positions=positions), None, 5).calls
        assert listing.input_heads(sql, "default", positions)
        sql.set_progress_handler(None, 1)
        return len(steps)

    monkeypatch.setattr(sql_index, "_CALLS_PER_BATCH", 1000)
    async with serve(store="store.db") as server:
        await notes(server, ((n, "common" if n else "rare") for n in range(200)))
        assert await found(server, "rare") == ["0"]
        rare, common = [await server.store._read("", steps_for, w) for w in (" rare", " common")]
        assert max(rare, common) < 600


async def test_older_calls_are_indexed_newest_first_and_an_answer_says_so(serve, monkeypatch):
    monkeypatch.setattr(follower, "_MOST_OLDER_CALLS", 40)
    async with serve() as server:
        await notes(server, ((n, "old") for n in range(50)))
        page = await server.client.list_calls(text="old")
        assert page.is_incomplete
        assert [call.id for call in page.calls] == [str(n) for n in range(49, -1, -1)][
            : len(page.calls)
        ]
        assert len(page.calls) >= 40
    monkeypatch.setattr(index, "FEW_EVENTS", 1)
    async with serve() as server:
        await server.index._survey._task
        assert (await stored_words(server)).count("old") == 50
        own = server.index.follower("default")
        await notes(server, [("new", "fresh")])
        await own.background._task
        assert "fresh" in await stored_words(server)
        assert await calls_tallied(server) == 51


async def test_a_batch_has_little_text_and_a_reader_waits_for_many(serve, monkeypatch):
    monkeypatch.setattr(sql_index, "_TEXT_PER_BATCH", 1000)
    async with serve() as server:
        await notes(server, ((n, "long " * 150) for n in range(12)))
        assert len(await found(server, "long")) == 12
        progress, _ = await server.store.index.progress("default")
        assert progress.revision == 12


async def test_a_few_calls_cost_no_commit_and_a_full_disk_no_search(serve, monkeypatch):
    async def refuse(*_):
        raise StoreError("the disk is full")

    async with serve() as server:
        await notes(server, [("a", "apple")])
        assert not server.index._followers
        assert await found(server, "apple") == ["a"]
        await notes(server, [("b", "apple")])
        monkeypatch.setattr(server.store.index, "put", refuse)
        page = await server.client.list_calls(text="apple")
        assert ([call.id for call in page.calls], page.is_incomplete) == (["a"], True)
        assert (await server.client.get_overview()).is_incomplete


async def test_a_fault_on_one_call_costs_only_its_words(serve, monkeypatch, caplog):
    def fail_on_one(text):
        if "odd" in text:
            raise ValueError
        return text

    monkeypatch.setattr(entries, "unescaped", fail_on_one)
    async with serve() as server:
        await notes(server, [("a", "apple"), ("b", "odd apple"), ("c", "apple")])
        assert await found(server, "apple") == ["c", "a"] and await found(server, "b") == ["b"]
        assert await calls_tallied(server) == 3
    assert "cannot be indexed" in caplog.text


@pytest.mark.parametrize(("bursts", "pauses"), [(0, 1), (3, 4), (99, follower._MOST_PAUSES)])
async def test_the_follower_gives_way_to_a_burst_for_a_while(monkeypatch, bursts, pauses):
    own, waits, waits_before = follower.Follower("default", *[None] * 5), [], []

    async def sleep(seconds):
        waits.append(seconds)
        if len(waits) <= bursts and not waits_before:
            own.logged(len(waits) * follower._BURST)

    async def follow():
        waits_before.append(len(waits))

    monkeypatch.setattr(follower, "asyncio", SimpleNamespace(sleep=sleep))
    monkeypatch.setattr(own, "follow", follow)
    own.logged(0)
    await own.background._task
    assert waits_before[0] == pauses


async def test_a_reader_catches_up_with_a_whole_burst(serve, monkeypatch):
    monkeypatch.setattr(follower, "_MOST_OLDER_CALLS", 5)
    async with serve() as server:
        await notes(server, [("first", "apple")])
        assert await found(server, "apple") == ["first"]
        await notes(server, ((n, "apple") for n in range(20)))
        assert len(await found(server, "apple")) == 21


async def test_a_hit_that_has_since_been_hidden_leaves_no_trace(serve, monkeypatch):
    """A redacted output hides the input that it repeats, and the follower has not seen it yet."""

    async def stand_still(_):
        return 1, True

    async def answers(server):
        options = [{"page_size": n, "oldest_first": o} for n in (1, 2) for o in (False, True)]
        pages = [
            await server.client.list_calls(text="tulip", with_count=True, **o) for o in options
        ]
        return [([call.id for call in p.calls], p.next_page_token, p.count) for p in pages]

    async with serve() as server:
        hidden = [ToolCall.of("issue", {"text": "tulip"}, id=id, session_id=id) for id in "xyz"]
        for call, id in zip(hidden, ("a", "b", None), strict=True):
            await server.client.submit(call, wait=False)
            await notes(server, [(id, "tulip")] if id else [])
        assert await found(server, "tulip") == list("zbyax")
        for call in hidden:
            await server.client.decide(call.id, "approve", session_id=call.id)
            await server.client.submit(call)
        with monkeypatch.context() as patch:
            patch.setattr(follower.Follower, "catch_up", stand_still)
            while_indexed = await answers(server)
        assert while_indexed == await answers(server)
        assert while_indexed[2] == (["b", "a"], "", 2)
        assert (await stored_words(server)).count("tulip") == 2


@pytest.mark.parametrize("is_committed", [False, True])
async def test_the_next_server_goes_on_from_a_batch_that_was_cut_off(
    serve, monkeypatch, is_committed
):
    put, batches = sql_index.SqlIndexStore.put, count(1)

    async def cut_off_at_the_third(*arguments):
        if (number := next(batches)) < 3:
            return await put(*arguments)
        if number == 3 and is_committed:
            await put(*arguments)
        raise StoreError("the server has died")

    with monkeypatch.context() as patch:
        patch.setattr(sql_index.SqlIndexStore, "put", cut_off_at_the_third)
        async with serve() as server:
            await notes(server, ((n, "order") for n in range(30)))
            assert (await server.client.list_calls(text="order")).is_incomplete
            assert 0 < (await stored_words(server)).count("order") < 30
    async with serve() as server:
        assert await found(server, "order") == [str(n) for n in range(29, -1, -1)]
        assert await calls_tallied(server) == 30


async def test_a_new_redact_has_the_calls_indexed_anew_and_counted_once(serve):
    async with serve() as server:
        await server.client.execute("note", {"text": "shown", "pin": "tulip"}, id="c")
        assert await found(server, "tulip") == ["c"]
    async with serve('[tools."n*"]\nredact = ["/input/pin"]') as server:
        await server.index._survey._task
        assert "tulip" not in await stored_words(server)
        assert await found(server, "shown") == ["c"] and await calls_tallied(server) == 1


@pytest.mark.parametrize("rival", ["erasure", "pruning", "replica"])
async def test_a_batch_undoes_nothing_that_came_between_its_read_and_its_commit(
    serve, monkeypatch, rival
):
    async with serve() as server:
        await notes(server, [("c", "tulip")], "s")
        put = server.store.index.put

        async def put_late(*batch):
            monkeypatch.setattr(server.store.index, "put", put)
            if rival == "erasure":
                await server.client.delete_session("s")
            elif rival == "pruning":
                await server.store.prune(Retention(0, 0))
            else:
                assert await put(*batch)
            return await put(*batch)

        monkeypatch.setattr(server.store.index, "put", put_late)
        assert await calls_tallied(server) == 1
        assert ("tulip" in await stored_words(server)) == (rival == "replica")


async def test_pruning_removes_the_entries(serve):
    async with serve() as server:
        await notes(server, ((n, "tulip") for n in range(8)))
        assert len(await found(server, "tulip")) == 8
        await server.store.prune(Retention(0, 0))
        assert await stored_words(server) == "[]"
        await notes(server, [("later", "tulip")])
        assert await found(server, "tulip") == ["later"]


async def test_a_backup_or_a_copy_can_be_searched(serve, tmp_path):
    async with serve(store=tmp_path / "first.db") as server:
        await notes(server, ((n, "tulip" * (n == 0)) for n in range(9)))
        assert await found(server, "tulip") == ["0"]
        await notes(server, [("not indexed", "tulip")])
        transfer.back_up(tmp_path / "first.db", store := tmp_path / "backup.db")
    if Server.cluster:
        transfer.copy_to_postgres(store, store := Server.cluster.new_database())
    async with serve(store=store) as server:
        await notes(server, [("after", "tulip")])
        assert await found(server, "tulip") == ["after", "not indexed", "0"]
        assert await calls_tallied(server) == 11


def test_percentiles_are_within_a_tenth():
    now, tallier = World().now(), Tallier(catalog=None)
    running = started(ToolCall.of("note", id="c"), now).status
    for milliseconds in range(1, 1001):
        result = replace(ToolResult.success(), duration=milliseconds / 1000)
        tallier.count(steps.finish(running, result, now, PACKAGING).status, Counted.NOTHING)
    buckets = tallier.buckets(now.timestamp())
    assert len(buckets) == 3 and not tallier.buckets(now.timestamp() + 8 * 86400)
    for counts in buckets.values():
        percentiles = [percentile(counts, share) for share in (0.01, 0.5, 0.95)]
        assert percentiles == pytest.approx([0.01, 0.5, 0.95], rel=0.1)

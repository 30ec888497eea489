"""Every filter of a list finds what a plain scan would, and reads little else."""

import asyncio
import random
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from tests.support.changes import PACKAGING, WORLD, started
from tests.support.servers import Server
from toolkernel import CallState, ErrorKind, ToolCall, ToolResult
from toolkernel_server.calls import steps
from toolkernel_server.calls.records import public_call
from toolkernel_server.store.filters import Filter
from toolkernel_server.store.opening import open_store
from toolkernel_server.store.sql import listing

START = datetime(2030, 1, 1, tzinfo=UTC)
RESULTS = [
    ToolResult.success(1),
    *(ToolResult.failure("no", kind=k) for k in (ErrorKind.DENIED, ErrorKind.TIMEOUT)),
    None,
]


@pytest.fixture
async def store(tmp_path):
    name = Server.cluster.new_database() if Server.cluster else "store.db"
    async with open_store(name, tmp_path, 60, [], WORLD) as store:
        yield store


async def fill(store, rows):
    """Each row has a call's second, its three names and its result. The calls span many blocks."""
    starts, ends, calls = [], [], []
    for number, (seconds, (tool, id, session_id), result) in enumerate(rows):
        at = START + timedelta(seconds=seconds)
        call = ToolCall.of(tool, id=id, session_id=session_id, turn=number)
        starts.append(change := started(call, at))
        if result:
            ends.append(change := steps.finish(change.status, result, at, PACKAGING))
        calls.append(public_call(change.status, "", {}, ()))
    await store.write(starts)
    await store.write(ends)

    def spread(sql):
        for table, column in (("calls", "position"), ("events", "sequence")):
            # The offset keeps a new number from meeting an old one.
            sql.execute(f"UPDATE {table} SET {column} = 10000 + {column} * {600_000 // len(calls)}")
        if Server.cluster:
            sql.execute("ANALYZE calls")  # Autovacuum would soon do this.

    await asyncio.to_thread(store._database.write, ["default"], spread, notify_owner=False)
    return calls[::-1]


def any_filter(chance):
    def time():
        return START + timedelta(seconds=chance.randrange(-60, 180))

    fields = {name: chance.choice("abcx") for name in ("session_id", "call_id", "tool_name")}
    fields["states"] = frozenset(chance.sample(list(CallState), chance.randint(1, 4)))
    fields |= {"created_after": time(), "created_before": time()}
    return Filter(
        **{name: fields[name] for name in chance.sample(list(fields), chance.randint(1, 3))}
    )


def passes(call, filter):
    return (
        filter.session_id in ("", call.session_id)
        and filter.call_id in ("", call.id)
        and filter.tool_name in ("", call.tool_name)
        and (not filter.states or call.state in filter.states)
        and (not filter.created_after or call.created_at > filter.created_after)
        and (not filter.created_before or call.created_at < filter.created_before)
    )


async def test_pages_hold_exactly_the_calls_that_pass(store):
    chance = random.Random(0)
    assert await store.list_calls("default", Filter(created_after=START), None, 5) == ([], None, 1)
    seconds = [
        n + chance.choice([0, 0, 0, 0, 2, -50, 50]) for n in range(120)
    ]  # Clocks can be off.
    rows = [(second, chance.choices("abc", k=3), chance.choice(RESULTS)) for second in seconds]
    calls = await fill(store, rows)
    for filter in (any_filter(chance) for _ in range(150)):
        found, before = [], None
        while before or not found:
            listed, before, _ = await store.list_calls("default", filter, before, 11)
            assert len(listed) == 11 or not before
            found.append([each.call.turn for each in listed])
        expected = [call.turn for call in calls if passes(call, filter)]
        assert [turn for page in found for turn in page] == expected, filter


def work_of(sql, filter):
    """Return how many steps SQLite takes for a page, or how many rows PostgreSQL reads."""
    if Server.cluster:
        query = "SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE relname ~ ?"
        [before] = sql.execute(query, ["^calls"]).fetchone()
        assert listing.list_calls(sql, "default", filter, None, 5).calls
        return sql.execute(query, ["^calls"]).fetchone()[0] - before
    steps = []
    sql.set_progress_handler(lambda: steps.append(1), 1)
    assert listing.list_calls(sql, "default", filter, None, 5).calls
    return len(steps)


async def test_a_page_does_not_read_the_calls_that_its_filter_leaves_out(store):
    count = 2000
    others = [(second, "bbb", RESULTS[0]) for second in range(1, count)]
    *_, oldest = await fill(store, [(0, "aaa", RESULTS[2]), *others])
    for filter in (
        *(Filter(**{name: "a"}) for name in ("session_id", "call_id", "tool_name")),
        Filter(states=frozenset([oldest.state])),
        Filter(created_before=START + timedelta(seconds=1)),
        Filter(created_after=START + timedelta(seconds=count - 2)),
    ):
        await store.list_calls("default", filter, None, 5)  # This clears PostgreSQL's dead rows.
        work = await asyncio.to_thread(store._database.read, partial(work_of, filter=filter))
        assert 0 < work < count / 2, filter

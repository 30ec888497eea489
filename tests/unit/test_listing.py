"""Every filter of a list finds what a plain scan would, whichever index it takes."""

import asyncio
import random
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.servers import Server
from toolkernel import CallState, ErrorKind, ToolCall, ToolResult
from toolkernel_server.calls import states
from toolkernel_server.calls.callers import ANONYMOUS
from toolkernel_server.calls.submissions import Submission, draft_records
from toolkernel_server.config.settings import Limits
from toolkernel_server.store.opening import open_store
from toolkernel_server.store.protocol import Filter

START = datetime(2030, 1, 1, tzinfo=UTC)
RESULTS = [
    ToolResult.success(1),
    *(ToolResult.failure("no", kind=k) for k in (ErrorKind.DENIED, ErrorKind.TIMEOUT)),
    None,
]


@pytest.fixture
async def store(tmp_path):
    name = Server.cluster.new_database() if Server.cluster else "store.db"
    async with open_store(name, tmp_path, 60, []) as store:
        yield store


async def fill(store, chance):
    """The calls span many blocks of positions, and now and then the clock is far off."""
    starts, ends, calls = [], [], []
    for number in range(120):
        seconds = number + chance.choice([0, 0, 0, 0, 2, -50, 50])
        at, names = START + timedelta(seconds=seconds), chance.choices("abc", k=3)
        call = ToolCall.of(names[0], id=names[1], session_id=names[2], turn=number)
        [record] = draft_records(ANONYMOUS, Submission([call]), at, Limits())
        starts.append(change := states.start(record, at, Limits()))
        if result := chance.choice(RESULTS):
            ends.append(change := states.finish(change.record, result, at, Limits()))
        calls.append(change.record.call)
    await store.write(starts)
    await store.write(ends)

    def spread(sql):
        sql.execute("UPDATE calls SET position = position * 5000")
        sql.execute("UPDATE events SET sequence = sequence * 5000")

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
    assert await store.list_calls("default", Filter(created_after=START), None, 5) == ([], None, 0)
    calls = await fill(store, chance)
    for filter in (any_filter(chance) for _ in range(150)):
        found, before = [], None
        while before or not found:
            listed, before, _ = await store.list_calls("default", filter, before, 11)
            assert len(listed) == 11 or not before
            found.append([each.call.turn for each in listed])
        expected = [call.turn for call in calls if passes(call, filter)]
        assert [turn for page in found for turn in page] == expected, filter

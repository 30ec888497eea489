"""An event is read back as it was written, and repeats nothing large."""

from contextlib import aclosing
from datetime import UTC, datetime, timedelta
from itertools import count

import pytest
from msgspec.structs import replace

from tests.support.changes import PACKAGING, WORLD, new_record
from toolkernel import Decision, Effect, ToolCall, ToolResult
from toolkernel_server.calls import steps
from toolkernel_server.calls.phases import AttemptSettings
from toolkernel_server.calls.records import CallRecord
from toolkernel_server.store.filters import Filter
from toolkernel_server.store.sql.store import SqlStore
from toolkernel_server.store.sqlite.database import SqliteDatabase

LARGE = "x" * 5000


def history():
    """Return the changes of a call that is approved, retried and completed, a second apart."""
    times = (datetime(2030, 1, 1, tzinfo=UTC) + timedelta(seconds=n) for n in count())
    call = ToolCall.of("t", {"text": LARGE}, metadata={"text": LARGE})
    (status, request), changes = new_record(call, next(times)), []
    for step in (
        steps.queue,
        lambda s, now: steps.ask_for_approval(s, "Why?", 60, now),
        lambda s, now: steps.record_decision(s, Decision.APPROVE, "ann", LARGE, now),
        lambda s, now: steps.start(s, AttemptSettings(), 60, now),
        lambda s, now: steps.progress(s, "half", 0.5, now),
        lambda s, now: steps.retry(s, now, Effect.NONE, "busy", now, is_in_doubt=False),
        lambda s, now: steps.start(s, AttemptSettings(), 60, now),
        lambda s, now: steps.finish(s, ToolResult.success(LARGE), now, PACKAGING),
    ):
        changes.append(replace(step(status, next(times)), request=request))
        status = changes[-1].status
    return changes


@pytest.fixture
async def store(tmp_path):
    async with aclosing(SqlStore(SqliteDatabase(tmp_path / "store.db", WORLD))) as store:
        yield store


async def check_read_as_written(store, changes):
    for change in changes:
        assert not await store.write([change])
    page = await store.read_events("default", Filter(), 0)
    read = [(e.kind, e.at, e.note, e.fraction, e.view) for e in page.events]
    assert read == [
        (c.kind, c.at, c.note, c.fraction, CallRecord(c.status, c.request).view()) for c in changes
    ]


async def test_each_event_has_its_call_as_it_stood_and_copies_nothing_large(store):
    await check_read_as_written(store, history())
    stored = store._database.read(lambda sql: sql.execute("SELECT * FROM events").fetchall())
    assert len(repr(stored)) < len(LARGE)


async def test_an_event_keeps_a_value_that_a_later_step_overwrites(store):
    *changes, last = history()
    last = replace(last, status=replace(last.status, started_at=last.at))
    await check_read_as_written(store, [*changes, last])

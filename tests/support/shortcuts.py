"""Holds a database's shortcut against the general way of writing changes."""

import asyncio
from datetime import UTC, datetime
from functools import partial

from toolkernel import ToolCall, ToolResult
from toolkernel_server.calls import states
from toolkernel_server.calls.callers import ANONYMOUS
from toolkernel_server.calls.submissions import Submission, draft_records
from toolkernel_server.config.settings import Limits
from toolkernel_server.store.protocol import CancelTarget
from toolkernel_server.store.sql.store import SqlStore


def histories(now, is_shared):
    """Groups of writes, and whether each group is free of conflicts."""
    limits, calls = Limits(), [ToolCall.of("t", {"n": n}, id=f"c{n}") for n in range(72)]
    *drafts, overtaken, fresh = draft_records(ANONYMOUS, Submission(calls), now, limits)
    starts = [states.start(record, now, limits) for record in drafts]
    first, second, third = (change.record for change in starts[:3])
    done = partial(states.finish, result=ToolResult.success("é"), now=now, limits=limits)
    cancelled = states.request_cancel(overtaken, "too late")
    yield [[starts[0]]], is_shared  # SQLite's first write asks where the log ends.
    yield [[change] for change in starts[1:]], True
    yield [[states.progress(first, "half", 0.5, now), done(first)], [done(second)]], True
    yield [[done(first)], [states.ask(fresh, "Why?", 9, now, limits)]], False
    yield [[states.progress(second, "late", None, now)]], False
    yield [[starts[3]]], False
    yield [[done(third)], [done(third)]], False
    yield [[states.start(overtaken, now, limits)]], False
    yield [[states.start(cancelled, now, limits)]], True


async def check_writes_alike(with_shortcut, without):
    now = datetime.now(UTC)
    assert await _outcome(with_shortcut, True, now) == await _outcome(without, False, now)


async def _outcome(database, has_shortcut, now):
    store, taken, answers, shortcut = SqlStore(database), [], [], database.try_shortcut

    def attempt(table, on_start):
        added = shortcut(table, on_start) if has_shortcut else None
        taken.append(added is not None)
        return added

    database.try_shortcut = attempt
    await store.cancel("default", [CancelTarget("", 0, "c70")], "too late", now)
    for writes, is_free in histories(now, database.is_shared):
        taken.clear()
        answers.append(await asyncio.gather(*map(store.write, writes)))
        assert any(taken) == (is_free and has_shortcut)
    queries = ("SELECT * FROM calls ORDER BY position", "SELECT * FROM events ORDER BY sequence")
    tables = database.read(lambda sql: [sql.execute(query).fetchall() for query in queries])
    await store.aclose()
    return answers, tables

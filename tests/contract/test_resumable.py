"""Resumable: a watcher gets each event once, in order, and slows nobody."""

from contextlib import closing
from itertools import islice

import pytest

from tests.support.calls import Session, refusal
from tests.support.over_mcp import over_mcp_too
from toolkernel import EventKind, ToolProgress
from toolkernel.v1.kernel_pb2 import WatchEventsRequest

pytestmark = pytest.mark.usefixtures("each_transport")


def add_calls(session, count):
    session.client.execute_batch([session.call("add", {"a": n, "b": 0}) for n in range(count)])


@over_mcp_too
def test_a_watch_starts_now_and_confirms_first(server, session):
    session.execute("echo", id="before")
    stream = server.transport().stream("WatchEvents", WatchEventsRequest(session_id=session.id))
    first = next(stream)
    assert not first.events
    session.execute("nope", id="after")
    second = next(stream)
    assert [event.call.id for event in second.events] == ["after"]
    assert second.sequence > first.sequence


@over_mcp_too
def test_live_events_equal_those_read_back(session):
    with closing(session.client.watch(session_id=session.id)) as live:
        session.execute("chatter", {"count": 2})
        assert list(islice(live, 4)) == session.events()


def test_a_watch_resumes_from_any_event(session):
    add_calls(session, 5)
    events = session.events()
    for place, event in enumerate(events):
        options = {"session_id": session.id, "stop_at_end": True}
        rest = session.client.watch(after_sequence=event.sequence, **options)
        assert list(rest) == events[place + 1 :]


@over_mcp_too
def test_filters_hold_live_and_in_the_store(session):
    [alias] = [spec.alias for spec in session.client.list_tools() if spec.name == "fs.read"]
    filters = {"session_id": session.id, "tool_name": alias, "kinds": [EventKind.TOOL_COMPLETED]}
    with closing(session.client.watch(after_sequence=0, **filters)) as watch:
        for id in "ab":
            session.execute("echo")
            session.execute("fs.read", id=id)
            event = next(watch)
            assert (event.call.id, event.kind) == (id, EventKind.TOOL_COMPLETED)


@pytest.mark.slow
def test_a_watcher_that_stops_reading_holds_nobody_up_and_misses_nothing(server, session):
    stream = server.transport().stream("WatchEvents", WatchEventsRequest(session_id=session.id))
    next(stream)
    for _ in range(10):  # Far more than gRPC's buffers and the server's tail can hold.
        session.client.execute_batch([session.call("echo", {"a": "x" * 100_000})] * 20)
    expected = [event.sequence for event in session.events()]
    events = (event for response in stream for event in response.events)
    assert [event.sequence for event in islice(events, len(expected))] == expected


@pytest.mark.slow
def test_the_client_carries_a_watch_across_a_crash(start_server):
    server = start_server()
    own = Session(server.client(), "s")
    with closing(own.client.watch()) as watch:
        add_calls(own, 10)
        seen = list(islice(watch, 7))
        server.crash_and_restart()
        add_calls(own, 10)
        seen += islice(watch, 33)
    assert seen == own.events()


def test_a_cursor_past_the_end_is_out_of_range(session):
    with refusal("OUT_OF_RANGE"):
        next(session.client.watch(after_sequence=10**15))


@over_mcp_too
def test_progress_is_thinned_and_keeps_the_latest(session):
    session.execute("chatter", {"count": 5000})
    reports = [event for event in session.events() if isinstance(event, ToolProgress)]
    assert [report.message for report in reports[:20]] == [str(n) for n in range(1, 21)]
    assert (reports[-1].message, reports[-1].fraction) == ("5000", 1)
    assert len(reports) < 500

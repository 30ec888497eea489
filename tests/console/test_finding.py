"""Finding a call on the Calls page."""

import re
from datetime import timedelta

from tests.support.browser import addresses, text_of
from toolkernel import CallState


def listed(browser, url="calls", **filters):
    return [
        re.search(r"id=(\w+)", each)[1] for each in addresses(browser.page(url, **filters), "call")
    ]


def test_calls_are_filtered_and_paged(admin, session):
    def ids(**filters):
        return listed(admin, session=session.id, **filters)

    session.client.execute_batch(
        [session.call("add", {"a": 1, "b": 2}, id=f"a{n}") for n in range(60)]
    )
    session.execute("fail", id="bad")
    session.submit("hang", id="busy", wait=False)
    assert ids(tool="fail") == ids(outcome="failure") == ["bad"]
    assert ids(outcome="unfinished") == ["busy"]
    moment = (session.get("bad").call.created_at - timedelta(microseconds=1)).isoformat()
    assert ids(**{"from": moment}) == ["busy", "bad"] and ids(to=moment)[0] == "a59"
    [older] = [
        url for url in addresses(admin.page("calls", session=session.id), "calls") if "page" in url
    ]
    assert len(ids()) == 50 and len(addresses(admin.page(older), "call")) == 12
    assert "No call passes" in admin.read("calls", tool="nope")


def test_filters_forgive_case_and_spaces_and_suggest_tools(admin, session):
    def ids(**filters):
        return listed(admin, session=f" {session.id}\t", **filters)

    session.execute("fs.read", id="c")
    for tool in ("fs.read", " FS.Read ", "fs read", "fs_read"):
        assert ids(tool=tool) == ["c"], tool
    assert ids(outcome=" Completed") == ids(outcome="success") == ["c"]
    assert ids(outcome="Timed out") == []
    for tool in ("fs.raed", "READ"):
        page = admin.page("calls", tool=tool)
        assert re.search(r"Did you mean .*fs\.read.*\?", text_of(page))
    assert '<option value="fs.read">' in page.text and "Did you" not in admin.read("calls")


def test_a_name_that_calls_have_is_not_corrected(admin, session):
    session.execute("Add ", id="invented")
    session.client.execute("echo", id="spaced", session_id=f"{session.id} ")
    assert listed(admin, tool="Add ") == ["invented"]
    assert "Did you mean add?" in admin.read("calls", tool="Add ")
    assert listed(admin, session=f"{session.id} ") == ["spaced"]


def test_the_filter_has_each_state_in_its_badges_words(admin, session):
    session.execute("echo")
    session.execute("fail")
    session.execute("die")
    page = admin.page("calls", session=session.id).text
    options = dict(re.findall(r'<option value="(\w+)">([^<]+)', page))
    badges = dict(re.findall(r'class="badge (\w+)">([^<]+)', page))
    assert len(badges) == 3 and badges.items() <= options.items()
    assert set(CallState) <= options.keys()


def test_a_time_filter_has_all_of_its_last_minute(admin, session):
    created = session.submit("echo", id="c").call.created_at

    def ids(first, last):
        times = [f"{created + timedelta(minutes=n):%Y-%m-%dT%H:%M}" for n in (first, last)]
        return listed(admin, session=session.id, **dict(zip(("from", "to"), times, strict=True)))

    assert (ids(0, 0), ids(-1, -1), ids(1, 1)) == (["c"], [], [])
    for first, last in [[created.isoformat()] * 2, ("0001-01-01T00:00", "9999-12-31T23:59")]:
        assert listed(admin, session=session.id, to=last, **{"from": first}) == ["c"]

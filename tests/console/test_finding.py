"""Finding a call on the Calls page."""

import re
from datetime import timedelta

from tests.support.browser import addresses, text_of
from tests.support.calls import eventually
from toolkernel import CallState


def listed(browser, url="calls", **filters):
    return re.findall(r'<tr id="\./call\?id=(\w+)', browser.page(url, **filters).text)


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
    for tool in ("echo", "fail", "die", "crash"):
        session.execute(tool, id=tool)
    session.execute("hang", id="hang", timeout=0.05)
    page = admin.page("calls", session=session.id).text
    options = {label: value for value, label in re.findall(r'<option value="(\w+)">([^<]+)', page)}
    badges = re.findall(r'class="badge \w+">([^<]+)', page)
    assert badges == ["Timed out, in doubt", "In doubt", "Unknown, in doubt", "Failed", "Completed"]
    for id, badge in zip(listed(admin, session=session.id), badges, strict=True):
        for words in badge.split(", "):
            assert id in listed(admin, session=session.id, outcome=options[words.capitalize()])
    assert set(CallState) <= set(options.values())


def test_a_time_filter_has_all_of_its_last_minute(admin, session):
    created = session.submit("echo", id="c").call.created_at

    def ids(first, last):
        times = [f"{created + timedelta(minutes=n):%Y-%m-%dT%H:%M}" for n in (first, last)]
        return listed(admin, session=session.id, **dict(zip(("from", "to"), times, strict=True)))

    assert (ids(0, 0), ids(-1, -1), ids(1, 1)) == (["c"], [], [])
    for first, last in [[created.isoformat()] * 2, ("0001-01-01T00:00", "9999-12-31T23:59")]:
        assert listed(admin, session=session.id, to=last, **{"from": first}) == ["c"]


def test_a_call_is_found_by_its_input_and_its_row_shows_that(admin, session):
    session.execute("echo", {"order": "A-1001", "note": "<b>a\u202eb</b>"}, id="wanted")
    session.execute("echo", {"order": "A-1002"}, id="other")
    eventually(lambda: listed(admin, text=" a-1001 ") == ["wanted"])
    assert listed(admin, text="A-1001", tool="add") == []
    assert "1 found" in admin.read("calls", text="A-1001")
    assert "whole words" in admin.read("calls", text="A-100")
    for page in (admin.page("calls", session=session.id), admin.page("tool", name="echo")):
        assert "A-1001" in text_of(page) and "<b>a⟨U+202E⟩b</b>" in text_of(page)
        assert "./calls?scope=acme#text" in page.text
    assert 'id="text"' in admin.page("calls").text


def test_a_redacted_value_is_neither_shown_nor_found(admin, session):
    session.execute("log_in", {"how": "wilhelmina", "password": "hunter2222"}, id="c")
    eventually(lambda: listed(admin, text="wilhelmina") == ["c"])
    shown = admin.read("calls", session=session.id)
    assert "wilhelmina" in shown and "hunter2222" not in shown
    assert listed(admin, text="hunter2222") == []

"""Reading a session, a run, a call's output and its files, without scripts."""

import html
import re

import pytest

from tests.support.browser import Browser, addresses, text_of
from tests.support.calls import eventually
from tests.support.plans import chain, run_in, task
from toolkernel_server.transports.http.console import terminal, text


def follow(browser, page, label):
    found = re.search(rf'href="\./([^"]*)"[^>]*>{label}<', page.text)
    return found and browser.page(html.unescape(found[1]))


def walk(browser, page, label):
    while page:
        yield page
        page = follow(browser, page, label)


def turns_of(page):
    return [int(number) for number in re.findall(r'<section id="turn(-?\d+)"', page.text)]


def steps_of(page):
    return re.findall(r'<div id="\./call\?id=(\w+)', page.text)


def add_calls(session, turn, count):
    calls = (session.call("add", {"a": n, "b": 1}, id=f"c{n}", turn=turn) for n in range(count))
    session.client.execute_batch(list(calls))


def test_a_session_is_paged_by_whole_turns_both_ways(admin, session):
    for turn, count in ((0, 1), (1, 26), (5, 25)):
        add_calls(session, turn, count)
    for turn in (2, 3, 4, 7):
        session.client.record_model_view(b"{}", session_id=session.id, turn=turn)
    latest = admin.page("session", id=session.id)
    back = list(walk(admin, latest, "Earlier turns"))
    assert [turns_of(page) for page in back] == [[2, 3, 4, 5, 7], [0, 1]]
    forth = list(walk(admin, follow(admin, latest, "The first turns"), "Later turns"))
    assert [turns_of(page) for page in forth] == [[0, 1, 2, 3, 4], [5, 7]]
    assert [len(steps_of(page)) for page in back + forth] == [25, 27, 27, 25]
    assert turns_of(follow(admin, back[1], "Later turns")) == turns_of(latest)
    assert "no turns here" in admin.read("session", id=session.id, **{"from": 8})


def test_a_turn_that_is_cut_says_so_and_is_read_from_either_end(admin, session):
    add_calls(session, 0, 53)
    ids = [f"c{n}" for n in range(53)]
    last, first = walk(admin, admin.page("session", id=session.id), "Its earlier calls")
    assert "Only the last 50 of this turn\u2019s 53 calls" in text_of(last)
    assert "Only the first 3 of" in text_of(first) and steps_of(first) + steps_of(last) == ids
    first, last = walk(admin, follow(admin, last, "Its first calls"), "Its later calls")
    assert "Only the first 50 of" in text_of(first) and steps_of(first) + steps_of(last) == ids


def test_a_refused_erasure_shows_what_is_in_its_way_and_cancels_it(server, admin, session):
    session.submit("order", {"qty": 1, "note": "A-1001"}, id="busy", wait=False)
    run_in(session, chain(task("t", "hang")), wait=False)
    [erase] = addresses(admin.page("session", id=session.id), "erase")
    page = admin.post(erase, confirm="yes")
    refusal = re.search(r'<section id="refusal".*?</section>', page.text, re.DOTALL)[0]
    assert "was not erased" in refusal
    assert "./call?id=busy&" in refusal and f"./run?id={session.id}" in refusal
    assert "./cancel-session" in refusal and "A-1001" in refusal
    admin.post(*addresses(page, "cancel-session"))
    eventually(lambda: "you can erase it now" in admin.read(page.url))
    assert "Erased by" not in admin.read(page.url)

    assert "Erased by Ann via admin" in text_of(admin.post(erase, confirm="yes"))
    session.execute("add", {"a": 1, "b": 1}, turn=3)
    later = Browser(server, "boss").read("session", id=session.id, **{"from": 3})
    assert "Erased by Ann via admin" in later


def test_erasing_a_session_that_had_only_model_views_says_so(admin, session):
    session.client.record_model_view(b"{}", session_id=session.id, turn=0)
    [erase] = addresses(admin.page("session", id=session.id), "erase")
    answer = text_of(admin.post(erase, confirm="yes"))
    assert "The session was erased" in answer and "misspelt" not in answer
    assert "may have been erased" in admin.read("session", id=session.id)


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("10%\r50%\r100%\r\ndone", "100%\ndone"),
        ("longer\rab", "abnger"),
        ("longer\r\x1b[Kab\nold\x1b[2K\rnew\r", "ab\nnew"),
        ("\x1b[1;31ma\x1b[22mb\x1b[mc", "[bold fg1]a[fg1]bc"),
        ("\x1b[32mab\r\x1b[39;104mc", "[bg4]c[fg2]b"),
        ("\x1b[38;5;2;48;2;255;0;0ma\x1b[0;38:2::0:0:255mb", "[fg2 bg1]a[fg4]b"),
        ("\x1b[8;58;5;1;999ma\x1b[38;5m", "a"),
        ("a\b\x1b[2J\x1b]0;title\x07\x1b[1A", "a\b\x1b[2J\x1b]0;title\x07\x1b[1A"),
    ],
)
def test_output_is_shown_as_a_terminal_would(written, shown):
    spans = terminal.spans([("stdout", written)])
    assert "".join(f"[{each[7:]}]{part}".removeprefix("[]") for each, part in spans) == shown


def test_output_has_colours_and_marks_and_is_downloaded_whole(admin, session):
    script = r"seq 20000; printf '1%%\r\033[32mdone\033[0m\033[2J\342\200\256\303'"
    session.execute("sh", {"script": script}, id="c")
    page = admin.page("call", id="c", session=session.id)
    tail = re.search(r'<pre id="written">.*?</pre>', page.text, re.DOTALL)[0]
    assert 'class="stdout fg2">done<' in tail and "1%" not in tail and "\n2\n" not in tail
    assert "<mark>⟨U+001B⟩</mark>[2J<mark>⟨U+202E⟩</mark>\ufffd" in tail
    file = admin.page(*addresses(page, "output"))
    numbers = "".join(f"{n}\n" for n in range(1, 20001)).encode()
    assert file.content == numbers + b"1%\r\x1b[32mdone\x1b[0m\x1b[2J\xe2\x80\xae\xc3"
    assert file.headers["content-disposition"] == "attachment; filename*=UTF-8''c.log"


def test_an_input_keeps_its_marks_in_a_session(admin, session):
    session.execute("echo", {"to": "a\u200bb\rc"})
    assert "a<mark>⟨U+200B⟩</mark>b\\rc" in admin.page("session", id=session.id).text


def test_only_right_to_left_words_run_their_own_way():
    words, digits = "\u05d0\u05d1 \u05d2", "\u0661\u0662"
    shown = f'<bdo dir="ltr"><bdi>{words}</bdi> 1 {digits} <bdi>\u0628</bdi>&lt;</bdo>'
    assert text.exact(f"{words} 1 {digits} \u0628<") == shown


def test_a_task_that_awaits_approval_links_to_the_decision(admin, session):
    plan = {"tasks": [task("ask", "order", {"qty": 1}), task("busy", "hang")]}
    run_in(session, plan, wait=False)
    eventually(lambda: "The task ask awaits approval" in admin.read("run", id=session.id))
    page = admin.page("run", id=session.id, state="awaiting_approval")
    assert "1 awaiting approval" in text_of(page) and "row?task=busy" not in page.text
    [form] = addresses(follow(admin, page, "Decide on it"), "decide")
    admin.post(form, decision="deny", reason="Too dear.")
    assert "awaits approval" not in admin.read("run", id=session.id)
    eventually(lambda: "It was denied by Ann via admin." in admin.read("ledger", id=session.id))


def test_a_reported_failure_and_a_call_in_doubt_use_different_words(admin, session):
    def words(page):
        return set(re.findall("[Ii]n doubt|may have acted|reported a failure", page))

    run = run_in(session, {"tasks": [task("told", "fail"), task("raised", "crash")]})
    told, raised = (
        admin.read("call", id=each.call.id, session=session.id, turn=-1) for each in run.tasks
    )
    assert words(told) == {"reported a failure"}
    assert words(raised) == {"In doubt", "in doubt", "may have acted"}
    assert "Failed" not in raised and "crash In doubt" in admin.read("/")
    for page in (f"run?id={session.id}", f"session?id={session.id}", "calls"):
        assert re.search("told( fail)? Failed", admin.read(page)), page
        assert re.search("raised( crash)? In doubt", admin.read(page)), page
    assert "raised In doubt" in admin.read("tool", name="crash")


def test_the_ledger_is_in_sentences(admin, session):
    undo = {"tool_name": "echo", "input": {}}
    plan = chain(task("a", "add", {"a": 2**70, "b": 1}, compensation=undo), task("b", "fail"))
    plan["edges"][0]["guard"] = "1 < 2"
    assert run_in(session, plan, through_approvals=False).state == "failed"
    page = admin.page("ledger", id=session.id)
    assert re.findall(r"<summary class[^>]*>(.*?)<", page.text) == [
        "The run began.",
        "It started, with a call of add.",
        "The policy allowed its call.",
        "The policy allowed its output.",
        "It succeeded.",
        "The guard on its edge from a held.",
        "It started, with a call of fail.",
        "The policy allowed its call.",
        "It failed.",
        "Undoing it began, with a call of echo.",
        "The policy allowed its call.",
        "The policy allowed its output.",
        "It was undone.",
    ]
    assert f'{{"a":{2**70},"b":1}}' in text_of(page)
    assert any(url.endswith("task=b&scope=acme#task") for url in addresses(page, "run"))


def test_downloads_have_extensions(admin, session):
    def name(page):
        file = admin.page(*addresses(page, "artifact"))
        return file.headers["content-disposition"].rpartition("'")[2]

    calls = {"picture": {"size": 9}, "text": {"size": 300_000}, "save": {"data": "a"}}
    for tool, input in calls.items():
        session.execute(tool, input, id=tool)
    picture, long, saved = (name(admin.page("call", id=id, session=session.id)) for id in calls)
    assert (picture[-4:], long[-5:], saved) == (".png", ".json", "report.txt")
    for part, payload, extension in (("request", b" {}", "json"), ("v1.2", b"Be kind.", "txt")):
        session.client.record_model_view(payload, session_id=session.id, turn=0, part=part)
        assert name(admin.page("view", id=session.id, part=part)) == f"{part}.{extension}"


def test_everyone_sees_that_a_tool_is_disabled(server, admin):
    readers = [Browser(server, who) for who in ("boss", "agent", "admin")]
    pages = ("tools?find=fs.read", "tool?name=fs.read")
    for action, is_shown in (("disable", True), ("enable", False)):
        admin.post(f"{action}?name=fs.read")
        assert {"Disabled" in each.read(page) for each in readers for page in pages} == {is_shown}
        assert "Disabled" not in Browser(server, "root").read("tools?find=fs.read")

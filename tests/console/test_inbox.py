"""The inbox reaches every call that waits, and tells what became of each."""

import html
import re

from tests.support.browser import Browser, addresses, text_of


def ids(page):
    return [re.search(r"id=(\w+)", each)[1] for each in addresses(page, "decide")]


def link(page, label):
    return re.search(rf'href="\./([^"#]*)[^>]*>{label}<', page.text)[1].replace("&amp;", "&")


def ask(session, id, **input):
    session.submit("order", {"qty": 1, **input}, id=id, wait=False)


def test_it_counts_pages_and_searches_and_a_decision_leads_back_to_its_page(admin, session):
    for n in range(23):
        ask(session, f"c{n}", note=f"customer {'Okafor' if n in (3, 21) else n}")
    first = admin.page("/")
    assert "23 awaiting approval" in text_of(first) and ids(first) == [f"c{n}" for n in range(20)]
    second = admin.page(f"/{link(first, 'Next')}")
    assert ids(second) == ["c20", "c21", "c22"]
    assert ids(admin.page(f"/{link(second, 'Oldest')}")) == ids(first)
    after = admin.post(addresses(second, "decide")[0], decision="deny", reason="Too dear.")
    assert ids(after) == ["c21", "c22"] and "22 awaiting approval" in text_of(after)
    assert "Ann via admin denied order c20. The reason: Too dear." in text_of(after)

    found = admin.page("/", text="okafor")
    assert ids(found) == ["c3", "c21"] and "2 found awaiting approval" in text_of(found)
    assert ids(admin.post(addresses(found, "decide")[0], decision="approve")) == ["c21"]
    assert "None has these words" in admin.read("/", text="nobody")


def test_a_verdict_is_empty_until_the_call_no_longer_needs_a_person(server, admin, session):
    def verdict(id, **more):
        return admin.page("verdict", id=id, session=session.id, **more).json()

    ask(session, "c")
    session.execute("die", id="lost")
    assert verdict("c") == verdict("lost", of="resolution") == ""
    session.cancel("c")
    server.client(token="admin").resolve("lost", "none", session_id=session.id, reason="a\u202eb")
    assert verdict("c") == "The call order c ended before anybody decided."
    assert verdict("lost", of="resolution").endswith("it did not act. The reason: a⟨U+202E⟩b")


def test_a_card_without_buttons_has_a_verdict_too(server, admin, session):
    ask(session, "long", note="x" * 20_000)
    ask(session, "short")
    session.execute("die", id="lost")
    reader = Browser(server, "agent")
    page = reader.page("/", text=session.id)
    assert not addresses(page, "decide") and not addresses(page, "resolve")
    for id in ("long", "short"):
        session.cancel(id)
    server.client(token="admin").resolve("lost", "none", session_id=session.id)
    verdicts = re.findall(r'data-verdict="\./([^"]*)', page.text)
    assert [reader.page(html.unescape(url)).json() for url in verdicts] == [
        "The call order long ended before anybody decided.",
        "The call order short ended before anybody decided.",
        "admin resolved die lost: it did not act.",
    ]

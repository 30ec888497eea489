"""Each screen does its job in a browser, fits a phone, and is accessible."""

import json

from tests.interop.console.cards import APPROVE, REASON, card, order
from tests.interop.console.tab import DESKTOP, ENTER, PHONE, TAB
from tests.support.calls import eventually
from tests.support.plans import chain, task
from tests.support.servers import ROOT
from toolkernel import RetryPolicy

AXE = ROOT / "tests/interop/node_modules/axe-core/axe.min.js"


def test_signing_in_and_deciding_on_a_phone(tab, network, session, scope):
    tab.resize(PHONE)
    tab.open(network.url)
    tab.leave(lambda: tab.fill("[name=token]", scope + TAB + "Ann" + ENTER))
    tab.sees(".empty", "No call awaits approval")
    order(session, "c", note="<b>a\u202eb</b>")
    for text in ("It costs money.", "I will order it.", "<b>a⟨U+202E⟩b</b>", "14 min left"):
        tab.sees(card("c"), text)
    assert tab.value("document.title").startswith("(1) Inbox")
    tab.fill(REASON, "Fine.")
    tab.press(APPROVE)
    assert session.result().is_success
    approval = session.get().call.approval
    assert (approval.decided_by, approval.decision_reason) == (f"Ann via {scope}", "Fine.")


def test_a_call_is_followed_live_and_cancelled(tab, visit, session):
    visit("calls")
    session.submit("hang", id="c", wait=False)
    tab.press("#changes", "1 new")
    tab.follow("tr a", "hang")
    tab.sees("#timeline", "Attempt 1")
    tab.press("button", "Cancel the call")
    tab.sees(".good", "You asked hang c to stop.")
    tab.sees(".title", "Cancelled")


def test_a_run_is_followed_resolved_and_resumed(tab, visit, session, ledger):
    plan = chain(task("first", "charge", input=ledger.held), task("pay", "die"), task("last"))
    session.client.plans.run(plan, run_id="r", wait=False)
    visit("run?id=r")
    tab.sees(".node.running", "first")
    ledger.release()
    tab.sees(".node.lost", "pay")
    eventually(lambda: session.client.plans.get("r").state == "failed")
    tab.catch_up()
    tab.sees("#cancel-run.outdated")
    tab.press("#changes")
    tab.press("button", "Resume the run")
    tab.sees(".outcome.bad", "may have taken effect")
    tab.follow(".node.lost rect")
    tab.follow("#task a", "r/pay")
    tab.press("[value=applied]")
    tab.fill("[name=output]", "null")
    tab.press("button", "Resolve")
    tab.sees(".good", "You resolved die r/pay: it acted.")
    tab.follow("#details a[href^='./run']")
    tab.press("button", "Resume the run")
    tab.until("document.querySelectorAll('.node.succeeded').length === 3")


def test_a_tools_health_is_shown_without_being_asked_for(tab, visit):
    visit("tools?find=fa")
    tab.sees("tr", "Unreachable")
    assert "Not checked" not in tab.text("#tools")


def test_a_session_is_erased(tab, visit, session):
    session.execute("echo", {"text": "private"}, id="c")
    visit("session?id=s")
    tab.press("[name=confirm]")
    tab.follow("button", "Erase the session")
    assert "private" not in tab.text("main") and session.get().call.erasure


def test_a_try_that_repeats_a_call_in_doubt_is_confirmed(tab, visit, session, ledger):
    for _ in range(2):
        visit("tool?name=crash")
        tab.press("#try textarea")
        tab.run(f"document.activeElement.value = {json.dumps(ledger.noted['ledger'])}")
        tab.follow("button", "Run the tool")
        tab.sees(".title", "In doubt")
    assert len(ledger.lines) == 1
    tab.follow("button", "Run it again")
    tab.sees("#details", "Repeat of")
    tab.sees(".title", "In doubt")
    assert len(ledger.lines) == 2 and "Run it again" not in tab.text("main")


def test_every_screen_passes_axe_and_fits(tab, visit, network, session):
    """Axe is slow, so each browser takes one of the two looks."""
    is_firefox = "Firefox" in tab.value("navigator.userAgent")
    scheme, size = ("dark", PHONE) if is_firefox else ("light", DESKTOP)
    tab.resize(size)
    network.files["/axe.js"] = AXE.read_bytes()
    order(session, "order", "denied", note="long" * 100 + "\u200b")
    session.execute("die", id="lost")
    session.execute("picture", {"size": 10}, id="picture")
    session.execute("fail", {"retryable": True}, id="c", retry=RetryPolicy(attempts=2, base=0.01))
    shown = {"messages": [{"role": "tool", "tool_call_id": "call_9", "content": "made up"}]}
    session.client.record_model_view(shown, session_id="s", turn=1)
    session.client.plans.run(chain(task("a"), task("b", "fail"), task("c")), run_id="r")
    many = chain(task("a", "hang"), *(task(str(n)) for n in range(99)))
    session.client.plans.run(many, run_id="many", wait=False)
    calls = [f"call?id={id}&session=s" for id in ("order", "lost", "picture", "c", "nope")]
    overviews = ["overview", "overview?tool=die&period=week", "calls?text=long&tool=oder"]
    runs = ["plans", "run?id=r&task=b", "run?id=many", "ledger?id=r"]
    sessions = ["session?id=s", "session?id=empty", "view?id=s&turn=1&part=request"]

    def check():
        tab.run("import('/axe.js').then(() => {})")
        tab.run(f"document.documentElement.style.colorScheme = {scheme!r}")
        passed, violations = tab.value("""axe.run({preload: false, resultTypes: ["violations"]})
            .then(({passes, violations}) => [passes.map((each) => each.id), violations])""")
        found = [(each["id"], [node["html"] for node in each["nodes"]]) for each in violations]
        assert found == [] and "color-contrast" in passed, tab.value("location.href")
        assert tab.value("document.documentElement.scrollWidth") <= size[0], tab.value(
            "location.href"
        )

    visit()
    tab.press(card("denied", "[value=deny]"))
    tab.sees("#changes")
    check()
    eventually(lambda: session.client.get_overview().all_tools.total.failed)
    tools = ["tools", "tool?name=order"]
    for path in ("calls", *calls, *overviews, *sessions, *runs, *tools, "account"):
        visit(path)
        check()
    tab.follow("button", "Sign out")
    tab.sees("[name=token]")
    check()

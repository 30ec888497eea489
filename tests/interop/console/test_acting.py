"""An action applies to what the person was looking at."""

import pytest

from tests.interop.console.cards import APPROVE, DENY, REASON, card, decisions, order
from tests.interop.console.conftest import ASK
from tests.interop.console.tab import ENTER, PHONE, TAB
from tests.support.calls import Session, eventually
from tests.support.plans import chain, task


def test_a_late_answer_does_not_move_the_next_card(tab, visit, network, session):
    order(session, *(f"c{n}" for n in range(23)))
    tab.resize((1200, 1000))
    visit()
    with network.holding("POST"):
        tab.press(card("c0", APPROVE))
        next_one = tab.aim(card("c1", APPROVE))
        tab.note_places()
        tab.sees("#changes", "1 new")
    tab.sees(card("c0", ".outcome"), "You approved order c0.")
    assert tab.moved() == []
    tab.click(next_one)
    tab.sees(card("c1", ".outcome"), "You approved order c1.")
    assert decisions(session) == {"c0": ("approve", ""), "c1": ("approve", "")}

    tab.press("#changes", "2 new")
    tab.sees(card("c21", APPROVE))
    assert tab.value("document.querySelectorAll('article').length") == 20
    assert tab.text("#approvals-count strong") == "21"


def test_next_skips_no_card_that_waits_behind_the_button(tab, visit, session):
    order(session, *(f"c{n}" for n in range(20)))
    visit()
    order(session, "c20", "c21", "c22")
    session.cancel("c0")
    tab.sees("#changes", "1 new")
    assert "Next" not in tab.text("#approvals")
    tab.press("#changes")
    session.cancel("c1")
    tab.sees("#changes", "1 new")
    tab.follow("[rel=next]")
    tab.sees(card("c21"))


def test_a_reason_is_typed_while_an_answer_arrives(tab, visit, network, session):
    order(session, "a", "b", "c")
    tab.resize((1200, 1000))
    visit()
    reason, deny = tab.aim(card("b", REASON)), tab.aim(card("b", DENY))
    with network.holding("POST"):
        tab.press(card("a", APPROVE))
        tab.click(reason)
        tab.type("Far too")
    tab.sees(card("a", ".closed"))
    tab.type(" dear.")
    tab.click(deny)
    tab.sees(card("b", ".outcome"), "You denied order b.")
    assert decisions(session) == {"a": ("approve", ""), "b": ("deny", "Far too dear.")}


def test_a_refusal_stays_beside_a_later_success(tab, visit, network, session, scope):
    order(session, "a", "b")
    visit()
    refusal = f"order b was already approved by Bob via {scope}"
    with network.holding("GET"):
        session.decide("b", "approve", actor="Bob")
        tab.press(card("a", APPROVE))
        tab.press(card("b", DENY))
        tab.sees(card("b", ".bad"), refusal)
    tab.sees(card("a", ".good"), "You approved order a.")
    tab.sees(card("b", "form.outdated"))
    assert refusal in tab.text(card("b"))


def test_a_refusal_out_of_view_is_counted_until_it_is_read(tab, visit, network, session):
    order(session, "a", "b", "c")
    tab.resize(PHONE)
    visit()
    with network.holding("GET"), network.holding("POST"):
        session.cancel()
        tab.press(card("a", APPROVE))
        tab.aim(card("c", APPROVE))
        tab.note_places()
    tab.sees("#problems", "1 problem")
    tab.sees(card("c", ".closed"), "ended before anybody decided")
    assert tab.moved() == []
    tab.press("#changes")
    tab.press("#problems")
    assert tab.has_focus(card("a", ".bad")) and "no longer be decided" in tab.text(card("a"))


def test_a_colleagues_decisions_leave_the_page_still(tab, visit, session, scope):
    order(session, "a", note="It is too long for a card. " * 1000)
    order(session, "b", "c", "d")
    tab.resize(PHONE)
    visit()
    tab.fill(card("b", REASON), "Not")
    tab.note_places()
    session.decide("a", "deny", actor="Bob", reason="It is far too dear. " * 20)
    session.decide("b", "deny", actor="Bob")
    order(session, "e")
    for id in "ab":
        tab.sees(card(id, ".outcome"), f"Bob via {scope} denied order {id}.")
    tab.sees("#changes", "1 new")
    tab.type(" so fast")
    assert tab.moved() == [] and tab.field(card("b", REASON)) == "Not so fast"


def test_after_an_outage_a_card_has_its_true_state(tab, visit, network, session, ledger):
    session.submit("charge", {**ledger.held, "name": "ask"}, id="a", timeout=0.05, wait=False)
    order(session, "b")
    visit()
    network.is_down = True
    tab.sees("#connection", "cannot be reached")
    tab.fill(card("b", REASON), "Fine.")
    tab.press(card("b", APPROVE))
    tab.sees(card("b", ".bad"), "safe to try again")
    session.decide("a", "approve", actor="Bob")
    assert session.result("a").outcome == "timeout"
    network.is_down = False
    tab.sees(card("a", ".closed"), "approved charge a. It then timed out.")
    assert tab.value(f"find({card('a', APPROVE)!r}, '').disabled")
    tab.press(card("b", APPROVE))
    tab.sees(card("b", ".good"))
    assert decisions(session)["b"] == ("approve", "Fine.") and not tab.text("#connection")
    tab.press("#changes")
    tab.sees(f"#unresolved {card('a')}", "It may have acted")


def test_by_keyboard_enter_in_a_field_does_nothing_and_the_focus_goes_on(tab, visit, session):
    order(session, "a", "b")
    session.execute("die", id="lost")
    visit()
    tab.press(card("lost", "[value=none]"))
    tab.type(ENTER + TAB + "I looked" + ENTER + ".")
    tab.fill(card("a", REASON), "Too" + ENTER + " dear." + TAB + ENTER)
    tab.sees(card("a", ".closed"))
    assert tab.has_focus(card("b"))
    tab.type(ENTER)
    tab.press(card("lost", ".primary"))
    tab.sees(card("lost", ".good"), "You resolved die lost: it did not act.")
    assert session.get("lost").call.resolution.reason == "I looked."
    assert decisions(session) == {"a": ("deny", "Too dear.")}


def test_a_calls_page_puts_nothing_in_the_place_of_approve(tab, visit, session, ledger):
    session.submit("charge", {**ledger.held, "name": "ask"}, id="c", wait=False)
    tab.resize(PHONE)
    visit("call?id=c&session=s")
    approve = tab.aim(APPROVE)
    tab.note_places()
    session.decide("c", "approve", actor="Bob")
    tab.sees(".closed", "approved charge c.")
    tab.sees("#changes")
    assert tab.moved() == []
    tab.click(approve)
    ledger.release()
    assert session.result().is_success
    tab.sees("#cancel .closed")
    tab.press("#changes")
    tab.sees("#verdict", "Approved by Bob")


def test_a_double_click_resumes_once(tab, visit, session):
    plans = session.client.plans
    plans.run(chain(task("a", "fail")), run_id="r")
    visit("run?id=r")
    resume = tab.aim("button", "Resume the run")
    tab.click(resume, times=2)
    eventually(lambda: (run := plans.get("r")).resumes and run.state == "failed")
    tab.sees("form.outdated", "You resumed the run r.")
    tab.catch_up()
    tab.click(resume)
    tab.press("#changes")
    assert plans.get("r").resumes == 1
    tab.press("button", "Resume the run")
    tab.sees("form.closed")
    assert plans.get("r").resumes == 2


@pytest.mark.parametrize("path", ["calls", "session?id=s", "plans"])
def test_new_rows_wait_behind_a_button(tab, visit, session, path):
    def add(*ids):
        for id in ids:
            if path == "plans":
                session.client.plans.run(chain(task("a")), run_id=id)
            else:
                session.execute("echo", id=id)

    add("first")
    visit(path)
    tab.note_places()
    add("second", "third", "fourth")
    tab.sees("#changes", "3 new")
    assert tab.moved() == [] and "fourth" not in tab.text("main")
    tab.press("#changes")
    assert "fourth" in tab.text("main") and not tab.value("!!find('#changes', 'new')")


def test_after_back_the_picker_and_the_button_name_the_pages_scope(tab, visit, session, scope):
    visit(f"tool?name=add&scope={scope}", token="root")
    tab.press("#scope-picker summary")
    tab.follow("#scope-picker a", "shop99")
    assert tab.text("#scope-picker summary") == "Scope: shop99"
    tab.back()
    assert tab.text("#scope-picker summary") == f"Scope: {scope}"
    tab.press("#switch h2")
    tab.press("button", f"Disable in {scope}")
    tab.sees(".good", f"You disabled add in {scope}.")
    assert session.execute("add", {"a": 1, "b": 1}).error.kind == "denied"


def test_after_back_a_filter_names_the_rows_that_are_shown(tab, visit):
    visit("calls")
    tab.leave(lambda: tab.fill("[name=tool]", "hang" + ENTER))
    assert "tool=hang" in tab.value("location.search") and "=&" not in tab.value("location.search")
    tab.back()
    tab.until("document.querySelector('[name=tool]').value === ''")


def test_a_reason_stays_with_its_call_through_back(tab, visit, session):
    order(session, "a", "b", "c")
    visit()
    tab.fill(card("b", REASON), "Too dear.")
    tab.follow(card("b", "h3 a"))
    assert tab.field(f"#input {REASON}") == "Too dear."
    session.cancel("a")
    tab.back()
    assert [tab.field(card(id, REASON)) for id in "bc"] == ["Too dear.", ""]


def test_a_restart_ends_the_sign_in_and_keeps_the_reason(start_server, tab, visit, network):
    network.upstream = server = start_server(ASK, http=True)
    order(session := Session(server.client(), "s"), "c")
    visit(token=server.startup_token)
    tab.fill(REASON, "Too dear.")
    server.crash_and_restart()
    tab.sees("#connection", "Your sign-in has ended")
    assert tab.field(REASON) == "Too dear."
    tab.follow("#changes", "Sign in")
    tab.sees("#signed-out")
    tab.open(f"{network.url}/?token={server.startup_token}")
    tab.press(DENY)
    tab.sees(".good")
    assert decisions(session) == {"c": ("deny", "Too dear.")}

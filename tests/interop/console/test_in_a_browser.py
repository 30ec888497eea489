"""What the console's script and stylesheet must do."""

import re

import pytest
from playwright.sync_api import expect

from tests.console.conftest import CONFIG
from tests.support.plans import chain, task
from tests.support.servers import ROOT, closed_port, executor
from toolkernel import ExecutionContext, RetryPolicy

AXE = ROOT / "tests/interop/node_modules/axe-core/axe.min.js"
PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}


def order(session, id, **input):
    context = ExecutionContext(assistant_message="I will order it.")
    session.submit("order", {"qty": 1, **input}, id=id, context=context, wait=False)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def test_an_approval_arrives_and_is_decided_on_a_phone(sign_in, session):
    page = sign_in("boss", "Ann", **PHONE)
    expect(page.get_by_text("No call awaits approval")).to_be_visible()
    order(session, "c", note="<b>a\u202eb</b>")
    card = page.get_by_role("article")
    for text in ("It costs money.", "I will order it.", "<b>a⟨U+202E⟩b</b>", "14 min left"):
        expect(card).to_contain_text(text)
    expect(page).to_have_title(re.compile(r"^\(1\) Inbox"))
    page.get_by_label("Your reason").fill("Fine.")
    button(page, "Approve").tap()
    expect(page.get_by_text("Your decision is recorded.")).to_be_visible()
    expect(card).to_have_count(0)
    approval = session.get().call.approval
    assert (approval.decided_by, approval.decision_reason) == ("Ann via boss", "Fine.")
    assert session.result().is_success


def test_deciding_by_keyboard_while_the_page_changes(sign_in, session):
    for id in "ab":
        order(session, id)
    page = sign_in("boss")
    reason = page.get_by_label("Your reason").nth(1)
    for _ in range(20):
        page.keyboard.press("Tab")
        if reason.evaluate("field => field === document.activeElement"):
            break
    page.keyboard.type("Too")
    page.keyboard.press("Enter")  # In the field, this must decide nothing.
    place = button(page, "Approve").nth(1).bounding_box()
    order(session, "c")
    session.cancel("a")
    expect(page.get_by_text("ended before anybody decided")).to_be_visible()
    expect(page.get_by_role("article")).to_have_count(3)
    assert button(page, "Approve").first.bounding_box() == pytest.approx(place, abs=1)
    page.keyboard.type(" dear.")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert "Too dear." in session.result("b").content
    assert session.get("c").call.state == "awaiting_approval"


def test_a_second_tap_does_not_land_on_the_next_call(sign_in, session):
    for id in "ab":
        order(session, id, note=id)  # An identical call's card would be a line taller.
    page = sign_in("boss")
    place = button(page, "Approve").first.bounding_box()
    button(page, "Approve").first.click()
    # This runs as the page changes, so the machine's speed cannot matter.
    hit = page.wait_for_function(
        """({x, y}) => document.querySelectorAll("article").length === 1
            && document.elementFromPoint(x + 9, y + 9).tagName""",
        arg=place,
    )
    assert button(page, "Approve").bounding_box() == pytest.approx(place, abs=1)
    assert hit.json_value() == "ARTICLE"
    button(page, "Approve").click()
    assert session.result("b").is_success


def test_the_second_to_decide_sees_who_was_first(sign_in, session):
    order(session, "c")
    ann, bob, watching = (sign_in("boss", name) for name in ("Ann", "Bob", "Cy"))
    bob.route("**/sequence?*", lambda route: route.fulfill(body=sequence))
    sequence = bob.get_attribute("body", "data-sequence")
    button(ann, "Deny").click()
    expect(watching.get_by_role("article")).to_contain_text("Denied by Ann via boss")
    button(bob, "Approve").click()
    expect(bob.get_by_role("article")).to_contain_text(re.compile("enied by Ann via boss"))


def test_a_lost_connection_is_shown_and_the_page_catches_up(sign_in, server, session):
    order(session, "c")
    page, banner = sign_in("boss"), "The server cannot be reached"
    page.get_by_label("Your reason").fill("Typed before.")
    server.kill()
    expect(page.get_by_text(banner)).to_be_visible()
    button(page, "Approve").click()
    expect(page.get_by_role("alert")).to_contain_text("safe to try again")
    server.start()
    order(session, "later")
    expect(page.get_by_role("article")).to_have_count(2)
    expect(page.get_by_text(banner)).to_have_count(0)
    button(page, "Approve").first.click()
    assert session.result().is_success
    assert session.get().call.approval.decision_reason == "Typed before."


def test_calls_are_filtered_in_the_address_and_followed_live(sign_in, session):
    session.execute("echo", id="other")
    page = sign_in("admin", path="calls")
    page.get_by_label("Tool").fill("hang")
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile(r"/calls\?scope=acme&tool=hang$"))
    expect(page.get_by_text("No call passes this filter")).to_be_visible()
    session.submit("hang", id="c", wait=False)
    page.get_by_role("link", name="hang c").click()
    expect(page.get_by_text("Attempt 1")).to_be_visible()
    button(page, "Cancel the call").click()
    expect(page.locator(".title")).to_contain_text("Cancelled")


def test_a_run_is_followed_resolved_and_resumed(sign_in, session, ledger):
    plan = chain(task("first", "charge", input=ledger.held), task("pay", "die"), task("last"))
    session.client.plans.run(plan, run_id="r", wait=False)
    page = sign_in("admin", path="run?id=r")
    expect(page.locator(".node.running")).to_contain_text("first")
    ledger.release()
    expect(page.locator(".node.lost")).to_contain_text("pay")
    button(page, "Resume the run").click()
    expect(page.get_by_role("alert")).to_contain_text("may have taken effect")
    page.locator(".node.lost").click()
    page.locator("#task").get_by_role("link", name="r/pay").click()
    page.get_by_label("It acted").check()
    page.get_by_label("What it would have returned").fill("null")
    button(page, "Resolve").click()
    expect(page.get_by_text("Resolved by admin: the tool acted.")).to_be_visible()
    page.get_by_role("link", name="r", exact=True).click()
    button(page, "Resume the run").click()
    expect(page.locator(".node.succeeded")).to_have_count(3)


def test_a_tools_health_is_shown_and_it_is_tried_and_disabled(sign_in, server, session):
    with closed_port() as port:
        server.configure(CONFIG + executor("http", name="far", url=f"http://127.0.0.1:{port}/"))
        server.client(token="root").reload()
        page = sign_in("admin", path="tools")
        expect(page.get_by_role("row", name="far")).to_contain_text("Unreachable")
    page.get_by_role("link", name="add", exact=True).click()
    page.get_by_label("a number").fill(str(2**70))
    page.get_by_label("b number").fill("1")
    button(page, "Run the tool").click()
    expect(page.get_by_role("group", name="Result")).to_have_text(str(2**70 + 1))
    page.get_by_role("link", name="add").click()
    button(page, "Disable the tool").click()
    expect(button(page, "Enable the tool")).to_be_visible()
    assert session.execute("add", {"a": 1, "b": 1}).error.kind == "denied"


def test_the_scope_picker(sign_in, session):
    session.execute("echo", id="c")
    page = sign_in("root", path="calls")
    expect(page.get_by_text("There are no calls yet")).to_be_visible()
    page.get_by_label("Scope").select_option("acme")
    button(page, "Switch").click()
    page.get_by_role("link", name="s", exact=True).click()
    page.get_by_label("cannot be undone").check()
    button(page, "Erase the session").click()
    expect(page.locator(".step")).to_contain_text("Erased")
    assert "scope=acme" in page.url and session.get().call.erasure


@pytest.mark.parametrize(("color_scheme", "device"), [("light", {}), ("dark", PHONE)])
def test_every_screen_passes_axe_and_fits(sign_in, session, color_scheme, device):
    order(session, "order", note="long" * 100 + "\u200b")
    session.execute("die", id="lost")
    session.execute("picture", {"size": 10}, id="picture")
    session.execute("fail", {"retryable": True}, id="c", retry=RetryPolicy(attempts=2, base=0.01))
    shown = {"messages": [{"role": "tool", "tool_call_id": "call_9", "content": "made up"}]}
    session.client.record_model_view(shown, session_id="s", turn=1)
    session.client.plans.run(chain(task("a"), task("b", "fail"), task("c")), run_id="r")
    many = chain(task("a", "hang"), *(task(str(n)) for n in range(99)))
    session.client.plans.run(many, run_id="many", wait=False)
    page = sign_in("admin", color_scheme=color_scheme, **device)
    calls = [f"call?id={id}&session=s" for id in ("order", "lost", "picture", "c", "nope")]
    runs = ["plans", "run?id=r&task=b", "run?id=many", "ledger?id=r"]
    sessions = ["session?id=s", "session?id=empty", "view?id=s&turn=1&part=request"]

    def check(path):
        page.goto(f"/{path}")
        page.evaluate(AXE.read_text("utf-8"))
        report = page.evaluate("axe.run({preload: false, resultTypes: ['violations']})")
        assert "color-contrast" in [each["id"] for each in report["passes"]]
        violations = report["violations"]
        found = [(each["id"], [node["html"] for node in each["nodes"]]) for each in violations]
        assert found == [], path
        width = page.viewport_size["width"]
        assert page.evaluate("document.documentElement.scrollWidth") <= width, path

    for path in ("", "calls", *calls, *sessions, *runs, "tools", "tool?name=order", "account"):
        check(path)
    button(page, "Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    check("")


def test_a_try_that_repeats_a_call_in_doubt_is_confirmed(sign_in, ledger):
    page = sign_in("admin")
    for _ in range(2):
        page.goto("/tool?name=crash")
        page.locator("#try textarea").first.fill(ledger.noted["ledger"])
        button(page, "Run the tool").click()
        expect(page.get_by_text("The call is in doubt.")).to_be_visible()
    page.wait_for_selector("html.connected")
    assert len(ledger.lines) == 1
    button(page, "Run it again").click()
    expect(page.locator("#details")).to_contain_text("Repeat of")
    expect(page.get_by_text("The call is in doubt.")).to_be_visible()
    expect(button(page, "Run it again")).to_have_count(0)
    assert len(ledger.lines) == 2

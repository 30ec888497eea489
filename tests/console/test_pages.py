"""What each screen shows and does, without scripts."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.operations.inbox import Inbox
from tests.support.browser import Browser, addresses, text_of
from tests.support.plans import chain, task
from toolkernel import ExecutionContext, RetryPolicy


@pytest.mark.parametrize("second", ["approve", "deny"])
def test_of_two_who_decide_at_once_the_second_sees_who_was_first(server, session, second):
    session.submit("order", {"qty": 1}, id="c", wait=False)
    people = [Browser(server, "boss", name) for name in ("Ann", "Bob")]
    [form] = addresses(people[0].page("/"), "decide")
    with ThreadPoolExecutor() as threads:
        answers = threads.map(
            lambda who, how: who.post(form, decision=how), people, ["approve", second]
        )
        won, lost = sorted(answers, key=lambda answer: answer.status_code)
    assert (won.status_code, lost.status_code) == (200, 409)
    assert f"by {session.get().call.approval.decided_by}" in text_of(lost)


def test_a_decision_that_is_sent_twice_or_too_late(admin, session):
    for id in "ab":
        session.submit("order", {"qty": 1}, id=id, wait=False)
    first, second = addresses(admin.page("/"), "decide")
    answers = [admin.post(first, decision="deny", reason="Too dear.") for _ in "12"]
    assert answers[0].is_success and "already denied by Ann" in text_of(answers[1])
    assert "Too dear." in session.result("a").content
    session.cancel("b")
    assert "no longer be decided" in text_of(admin.post(second, decision="approve"))


def test_resolving(server, admin, session):
    session.execute("die", id="c")
    inbox = admin.page("/")
    assert session.get().idempotency_key in text_of(inbox)
    [form] = addresses(inbox, "resolve")
    assert "JSON" in text_of(admin.post(form, effect="applied", output="{"))
    finding = {"effect": "applied", "output": str(2**70), "reason": "I saw it."}
    assert "No call is in doubt" in text_of(admin.post(form, **finding))
    assert session.get().call.resolution.output == 2**70
    for late in (finding, {"effect": "none"}):
        assert "by Ann via admin" in text_of(Browser(server, "admin", "Bob").post(form, **late))


def test_a_calls_timeline_has_only_its_own_attempts(admin, session, ledger):
    flaky = {"message": "It is busy.", "retryable": True, "times": 1, **ledger.noted}
    session.client.execute("chatter", {"count": 3}, id=session.id, turn=1)
    session.execute("echo", id=session.id)
    session.client.execute("fail", flaky, id=session.id, retry=RetryPolicy(attempts=2, base=0.01))
    timeline = admin.read("call", id=session.id).partition("Timeline")[2]
    assert re.findall(r"Attempt \d|It is busy|Waiting to retry", timeline) == [
        *("Attempt 1", "It is busy", "Waiting to retry", "Attempt 2")
    ]


def test_a_call_shows_its_repairs_and_files_and_can_be_cancelled(admin, session):
    session.execute("order", {"qty": "x"}, id="invalid")
    session.execute("add", {"a": "1", "b": 2}, id="repaired")
    session.execute("text", {"size": 300_000}, id="long")
    assert "Validation error" in admin.read("call", id="invalid", session=session.id)
    assert "Repaired: /a" in admin.read("call", id="repaired", session=session.id)
    [file] = addresses(admin.page("call", id="long", session=session.id), "artifact")
    assert len(admin.page(file).json()) == 300_000
    session.submit("hang", id="c", wait=False)
    [form] = addresses(admin.page("call", id="c", session=session.id), "cancel")
    assert admin.post(form).is_success
    assert "Ann via admin cancelled it" in session.result().content
    assert "already ended" in text_of(admin.post(form))


def test_a_session_is_read_in_order_and_erased(admin, session):
    for turn in (2, 1):
        context = ExecutionContext(assistant_message=f"Saying {turn}.")
        session.execute("echo", {"text": "private"}, id="c", turn=turn, context=context)
    shown = {"messages": [{"role": "tool", "tool_call_id": "call_9", "content": "made up"}]}
    session.client.record_model_view(shown, session_id=session.id, turn=3)
    page = admin.page("session", id=session.id)
    order = ["Turn 1", "Saying 1", "Turn 2", "Saying 2", "Turn 3", "Result not logged"]
    assert re.findall("|".join(order), text_of(page)) == order
    assert "made up" in admin.read(*addresses(page, "view"))
    [form] = addresses(page, "erase")
    assert admin.post(form).status_code == 400 and "private" in admin.read("session", id=session.id)
    erased = text_of(admin.post(form, confirm="yes"))
    assert "Erased" in erased and "private" not in erased and "Saying" not in erased


def test_a_run_is_cancelled_and_resumed_once(admin, session):
    plans = session.client.plans
    plans.run(chain(task("a"), task("b", "hang")), run_id=session.id, wait=False)
    [run] = [url for url in addresses(admin.page("plans"), "run") if session.id in url]
    assert admin.post(*addresses(admin.page(run), "cancel-run")).is_success
    assert plans.run(chain(task("a"), task("b", "hang")), run_id=session.id).state == "cancelled"
    [resume] = addresses(admin.page(run), "resume-run")
    admin.post(resume, retry_lost="yes")
    plans.cancel(session.id)
    plans.run(chain(task("a"), task("b", "hang")), run_id=session.id)
    assert "already resumed" in text_of(admin.post(resume, retry_lost="yes"))
    assert plans.get(session.id).resumes == 1
    assert "Ann via admin cancelled it" in admin.read("ledger", id=session.id)


@pytest.mark.slow
def test_a_large_run_opens_at_its_failure_and_its_page_stays_small(admin, session):
    tasks = [task(f"t{n}", "fail" if n == 30 else "echo") for n in range(10_000)]
    session.client.plans.run(chain(*tasks), run_id=session.id)
    page = admin.page("run", id=session.id)
    assert "nearest to t30" in text_of(page) and "9,969 pending" in text_of(page)
    assert page.text.count('class="node') == 60 and len(page.content) < 200_000
    assert "nearest to t9999" in admin.read("run", id=session.id, task="t9999")
    assert "1 to 50 of 111" in admin.read("run", id=session.id, find="t99")
    assert "51 " in admin.read(addresses(admin.page("ledger", id=session.id), "ledger")[-1])


def test_trying_a_tool_runs_it_once_with_every_digit(admin):
    [form] = addresses(admin.page("tool", name="add"), "try")
    first, again = (admin.post(form, **{"argument.b": "1", "argument.a": str(2**70)}) for _ in "12")
    assert first.url == again.url != admin.post(form, input='{"a": 1, "b": 1}').url
    assert f'"a": {2**70}' in text_of(again)
    assert "'a' does not hold a number" in text_of(admin.post(form, **{"argument.a": '1, "b": 2'}))
    assert "have changed" in text_of(admin.post(form, **{"argument.gone": "1"}))
    assert len(addresses(admin.page("tool", name="add"), "call")) >= 2


def test_a_tool_is_disabled_for_one_scope_or_for_all(server, admin, session):
    root = Browser(server, "root")
    root.post("disable?name=noisy", reason="It leaks.", all_scopes="yes")
    assert "It leaks." in session.execute("noisy").content
    assert "Disabled" in admin.read("tools", find="noisy", health=1)
    assert not addresses(admin.page("tool", name="noisy"), "enable")
    root.post("enable?name=noisy", all_scopes="yes")
    assert "Disabled by Ann via admin" in text_of(admin.post("disable?name=noisy"))
    admin.post("enable?name=noisy")
    assert session.execute("noisy").is_success


@pytest.mark.parametrize("settings", [{}, {"console_url": "https://kernel.example.invalid/ops/"}])
def test_a_webhooks_event_links_to_its_call(start_server, settings):
    with Inbox() as inbox:
        server = start_server(inbox.config(kinds=["completed"]), http=True, **settings)
        server.client().execute("echo", {"text": "linked"}, id="../a b&c", session_id="é", turn=2)
        [posted] = inbox.take(1)
    base = settings.get("console_url", f"{server.url}/")
    assert posted["url"].startswith(base), json.dumps(posted)
    assert "linked" in Browser(server).read(posted["url"].removeprefix(base))

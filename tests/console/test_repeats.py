"""What a person sees of a repeat, and does about it, in the console and with the command."""

import json
import re

import pytest

from tests.support.browser import Browser, addresses, text_of
from tests.support.calls import Session, eventually
from tests.support.servers import Server, rule, table, token
from tests.support.terminals import on_a_terminal
from toolkernel import CallRef, ErrorKind
from toolkernel.v1 import call_pb2, kernel_pb2

ROLES = ["execute", "watch", "approve", "operate"]
CONFIG = (
    token("admin", roles=ROLES)
    + token("other", roles=ROLES)
    + table("[tools.crash_openly]", read_only=True)
    + table("[tools.die]", repeats="ask")
    + table("[tools.order]", unique_by=["/input/note"])
    + rule('tool == "echo"', "approve", reason="It costs money.")
)
QUESTION = "Run it again, although it may then act twice?"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("repeats"), CONFIG, http=True)
    yield server.start()
    server.close()


@pytest.fixture
def session(server, request):
    with server.client(token="admin") as client:
        yield (session := Session(client, request.node.name))
        session.cancel()


@pytest.fixture
def cli(server):
    return lambda *arguments: server.cli(*arguments, "--token", "admin")


def crash(session, ledger):
    return ("call", "crash", json.dumps(ledger.noted), "--session", session.id)


def links_to(page, id):
    return any(f"id={id}&" in each for each in addresses(page, "call"))


@pytest.mark.slow
def test_a_terminal_asks_before_a_held_repeat(server, session, ledger):
    def call(id, answer):
        arguments = (*crash(session, ledger), "--id", id, "--token", "admin")
        return on_a_terminal(server, *arguments, answer=answer)[1]

    assert QUESTION not in call("first", "y")
    declined = call("second", "n")
    for part in (QUESTION, '"first" --session', session.get("first").idempotency_key):
        assert part in declined
    assert len(ledger.lines) == 1 and len(session.client.list_calls(call_id="second").calls) == 0

    assert QUESTION in call("second", "y") and len(ledger.lines) == 2
    assert session.get("second").idempotency_key == session.get("first").idempotency_key
    replay = call("first", "y")
    assert QUESTION not in replay and "replayed" in replay and len(ledger.lines) == 2


def test_a_script_is_refused_unless_it_confirms(cli, session, ledger):
    session.execute("crash", ledger.noted, id="first")
    held = cli(*crash(session, ledger))
    assert held.returncode == 1 and "This call is refused" in held.stdout
    assert 'repeat of "first"' in held.stderr and len(ledger.lines) == 1
    for runs in (2, 3):
        cli(*crash(session, ledger), "--confirm-repeat")
        assert len(ledger.lines) == runs


def test_a_confirmation_does_not_override_a_business_key(cli, session):
    session.execute("order", {"qty": 1, "note": session.id})
    other = cli("call", "order", json.dumps({"qty": 2, "note": session.id}), "--confirm-repeat")
    assert other.returncode == 1 and "/input/qty" in other.stdout


def test_the_try_form_asks_before_a_held_repeat(server, admin, ledger):
    def try_it():
        [form] = addresses(admin.page("tool", name="crash"), "try")
        return form, admin.post(form, input=json.dumps(ledger.noted))

    def await_the_end(page):
        eventually(lambda: "The call is in doubt" in admin.read(page.url))

    form, first = try_it()
    await_the_end(first)
    resent = admin.post(form, input=json.dumps(ledger.noted))
    assert resent.url == first.url and not addresses(resent, "repeat")

    _, asked = try_it()
    assert asked.url.params["id"] == first.url.params["id"] and "Run it again?" in text_of(asked)
    [confirm] = addresses(asked, "repeat")
    assert Browser(server, "other").post(confirm).status_code == 400 and len(ledger.lines) == 1

    second, again = admin.post(confirm), admin.post(confirm)
    await_the_end(second)
    assert second.url == again.url and len(ledger.lines) == 2
    assert links_to(admin.page(second.url), first.url.params["id"])


def test_a_repeat_names_the_earlier_call(admin, cli, session):
    for id in ("first", "second"):
        session.execute("crash", id=id)
    assert re.search(r'repeat of +"first"', cli("show", "second", "--session", session.id).stdout)
    assert f"{session.id}/first" in cli("calls", "--session", session.id).stdout
    assert links_to(admin.page("call", id="second", session=session.id), "first")
    for page in (admin.read("calls", session=session.id), admin.read("session", id=session.id)):
        assert "Repeat of first" in page


def test_an_approver_sees_the_call_that_is_repeated(admin, cli, session):
    session.execute("die", id="first")
    session.submit("die", id="second", through_approvals=False)
    assert 'repeats: "first"' in cli("approve", "--session", session.id).stdout
    card = re.search(r'<article id="[^"]*id=second.*?</article>', admin.page("/").text, re.DOTALL)
    assert 'as a repeat of <a href="./call?id=first&' in card[0]
    assert "which may have taken effect" in card[0]


def test_the_note_on_a_twin_has_a_line_of_its_own(admin, cli, session):
    for id in ("first", "second"):
        session.submit("echo", id=id, through_approvals=False)
    note = "An identical call is waiting"
    assert f"money.\n  reason:  {note}" in cli("approve", "--session", session.id).stdout
    assert (
        f"money.\napproval asked   {note}" in cli("show", "second", "--session", session.id).stdout
    )
    assert f"money.\n{note}" in admin.page("/").text


def test_a_tool_shows_how_its_repeats_are_treated(server, admin, cli):
    for name, settings in {
        "crash_openly": ["read_only true", 'repeats "run"'],
        "order": ['repeats "refuse"', 'unique_by ["/input/note"]'],
    }.items():
        for text in (" ".join(cli("tools", name).stdout.split()), admin.read("tool", name=name)):
            assert all(setting in text for setting in settings)
    assert re.findall(r"^(\w+) .* yes ", cli("tools").stdout, re.MULTILINE) == ["crash_openly"]
    assert "crash_openly Read-only" in admin.read("tools", find="crash")


def test_a_call_that_raised_is_in_doubt_until_it_is_resolved(admin, cli, session):
    def page(id):
        return admin.page("call", id=id, session=session.id)

    session.execute("crash", id="raised")
    session.execute("crash_openly", id="reading")
    session.execute("fail", id="answered")
    ids = ("raised", "reading", "answered")
    assert [id for id in ids if "The call is in doubt" in text_of(page(id))] == ["raised"]
    listed = cli("calls", "--unresolved", "--session", session.id, "--json").stdout
    assert [call["id"] for call in json.loads(listed)] == ["raised"]
    [form] = [each for each in addresses(admin.page("/"), "resolve") if "id=raised" in each]
    assert "The call is in doubt" not in text_of(admin.post(form, effect="none"))
    assert "the tool did not act" in text_of(page("raised")) and not session.unresolved()
    assert session.execute("crash").error.kind is ErrorKind.UNHANDLED_ERROR


def test_looking_at_a_result_does_not_deliver_it(server, admin, cli, session, ledger):
    call = call_pb2.ToolCall(
        id="c", session_id=session.id, tool_name="charge", input_json=json.dumps(ledger.held)
    )
    waiting = server.stub().Execute.future(
        kernel_pb2.ExecuteRequest(call=call), metadata=[("authorization", "Bearer admin")]
    )
    session.next("tool_progress")
    waiting.cancel()

    def repeat_of():
        return session.client.preview(session.call("charge", ledger.held)).repeat_of

    eventually(repeat_of)
    ledger.release()
    session.result()
    assert "success" in cli("show", "c", "--session", session.id).stdout
    assert "It acted" in admin.read("call", id="c", session=session.id)
    assert repeat_of() == CallRef(id="c", session_id=session.id)
    session.get()
    assert repeat_of() is None

"""`toolkernel resolve --tool`."""

import json
from datetime import timedelta

import pytest
import typer

from tests.support.plans import chain, run_in, task
from tests.support.terminals import on_a_terminal
from toolkernel import Effect, ExecutionContext
from toolkernel_server.cli.resolving import Finding, resolve_many

WHO = ("--token", "oncall")


@pytest.fixture
def resolve(server, session):
    return lambda *arguments: server.cli("resolve", *arguments, "--session", session.id, *WHO)


@pytest.fixture
def raised(session):
    """The calls a, b and c, which are in doubt."""
    return [
        session.submit("crash", id=id, context=ExecutionContext(caller_id=id)).call for id in "abc"
    ]


def unresolved(session):
    return sorted(call.id for call in session.unresolved())


def test_it_settles_by_tool_and_time_and_can_be_run_again(server, resolve, session, raised):
    session.execute("crash_openly", id="other")
    since, until = (str(call.created_at - timedelta(microseconds=1)) for call in raised[1:])
    span = ("--tool", "crash", "--since", since, "--until", until)
    listed = server.cli("calls", *span, "--json", *WHO).stdout
    assert [call["id"] for call in json.loads(listed)] == ["b"]
    assert "resolved 1 of 1: each did not act" in resolve("none", *span, "--yes").stdout
    assert unresolved(session) == ["a", "c", "other"]

    rest = ("applied", "--tool", "crash", "--since", "2h", "--reason", "seen", "--yes")
    done = json.loads(resolve(*rest, "--json").stdout)
    assert {call["id"]: call["resolution"]["reason"] for call in done} == {"a": "seen", "c": "seen"}
    again = resolve(*rest)
    assert (again.returncode, again.stdout) == (0, "no such call is unresolved\n")
    assert session.get("b").call.resolution.effect is Effect.NONE
    assert unresolved(session) == ["other"]


def test_off_a_terminal_it_only_lists_without_yes(resolve, session, raised):
    listed = resolve("none", "--tool", "crash")
    assert (listed.returncode, listed.stdout.count("crash")) == (2, 3) and "--yes" in listed.stderr
    assert len(json.loads(resolve("none", "--tool", "crash", "--json").stdout)) == 3
    assert "no tool" in resolve("none", "--tool", "crsah").stderr
    assert unresolved(session) == ["a", "b", "c"]


@pytest.mark.slow
def test_on_a_terminal_it_lists_and_asks(server, session, raised):
    command = ("resolve", "none", "--tool", "crash", "--session", session.id, *WHO)
    code, screen = on_a_terminal(server, *command, answer="n")
    assert code and "each of these (3) did not act?" in screen and len(unresolved(session)) == 3
    assert on_a_terminal(server, *command, answer="y")[0] == 0 and not unresolved(session)


def test_another_persons_finding_stands_and_stops_no_other(oncall, session, raised, capsys):
    oncall.resolve("a", Effect.APPLIED, session_id=session.id, actor="ann")
    with pytest.raises(typer.Exit, check=lambda exit: exit.exit_code == 4):
        resolve_many(
            oncall, raised, Finding(Effect.NONE, False, None, "", ""), yes=True, as_json=False
        )
    said = capsys.readouterr()
    assert "resolved 2 of 3" in said.out and "by ann" in said.err and not unresolved(session)


def test_an_erased_call_is_settled_without_the_reason(oncall, resolve, session, raised):
    oncall.delete_session(session.id)
    assert "resolved 3 of 3" in resolve("none", "--tool", "crash", "--reason", "x", "--yes").stdout


def test_a_task_needs_an_output(resolve, session):
    run_in(session, chain(task("pay", "crash")))
    many = ("applied", "--tool", "crash", "--yes")
    assert "is a task" in resolve(*many).stderr and unresolved(session)
    assert f"plan resume {session.id}" in resolve(*many, "--output", "null").stdout


@pytest.mark.parametrize(
    "arguments",
    [
        "none --yes",
        "a",
        "a possible",
        "a none --tool crash",
        "a none --since 1h",
        "none --tool crash --yes --since soon",
        "none --tool crash --yes --until 99999999999d",
    ],
)
def test_a_mistake_resolves_nothing(resolve, session, raised, arguments):
    assert resolve(*arguments.split()).returncode == 2 and len(unresolved(session)) == 3

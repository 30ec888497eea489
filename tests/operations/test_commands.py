"""The operator's commands, as the runbook uses them."""

import json

import pytest

from tests.support.plans import chain, run_in, task
from tests.support.servers import run_cli, table
from toolkernel import ExecutionContext


@pytest.fixture
def cli(server):
    return lambda *arguments, token="oncall": server.cli(*arguments, "--token", token)


def test_an_unknown_call_is_found_read_and_resolved(cli, session):
    id = f"c-{session.id}"
    session.execute("vanish", {"note": "a\u202eb"}, id=id)
    for filter in (["--state", "unknown"], ["--unresolved"], ["--effect", "possible"]):
        assert id in cli("calls", *filter).stdout
    story = cli("show", id).stdout
    for part in ("agent", session.get(id).idempotency_key, "a\\u202eb", "worker_lost", " lost "):
        assert part in story
    assert cli("resolve", id, "applied", "--output", "{").returncode == 2
    done = cli(
        "resolve", id, "applied", "--output", f"[{2**70}]", "--reason", "seen", "--actor", "me"
    )
    assert done.stdout == "resolved: it acted\n"
    assert id not in cli("calls", "--unresolved").stdout
    assert "applied, by me via oncall" in (story := cli("show", id).stdout) and str(2**70) in story
    assert cli("resolve", id, "none").returncode == 4
    shown = json.loads(cli("show", id, "--json").stdout)
    assert [event["kind"] for event in shown["events"]][-1] == "call_resolved"
    assert "need the role watch" in cli("show", id, token="boss").stdout


def test_an_id_must_name_one_call(cli, session):
    for turn in (1, 2):
        session.execute(
            "die", id=session.id, turn=turn, context=ExecutionContext(caller_id=str(turn))
        )
    several = cli("resolve", session.id, "none")
    assert (several.returncode, several.stdout.count("--turn")) == (2, 2)
    assert cli("resolve", session.id, "none", "--turn", "2").returncode == 0
    assert cli("show", "nothing").returncode == 4


def test_a_lost_task_is_resolved_and_its_run_resumed(cli, session):
    run_in(session, chain(task("pay", "die")))
    assert session.id in cli("plan", "list", "--state", "failed").stdout
    resolve = ("resolve", f"{session.id}/pay", "applied")
    assert "cannot be changed later" in cli(*resolve).stderr
    assert f"plan resume {session.id}" in cli(*resolve, "--output", "null").stdout
    assert cli("plan", "resume", session.id).returncode == 0


def test_a_tool_is_disabled_described_and_enabled(cli):
    assert "disabled by" in cli("disable", "add", "--reason", "wrong sums").stdout
    about = cli("tools", "add").stdout
    assert all(part in about for part in ("wrong sums", "python: healthy", "timeout"))
    assert "enabled by" in cli("enable", "add").stdout
    assert cli("disable", "add", "--all-scopes").returncode == 4


def test_all_scopes_lists_picks_erases_and_reloads(cli, session):
    session.execute("echo")
    assert cli("scopes", token="root").stdout == "acme\nrival\n"
    erased = cli("delete-session", session.id, "--scope", "acme", "--yes", token="root")
    assert erased.stdout.startswith("erased calls: 1;")
    assert "any other replica needs a reload" in cli("reload", token="root").stdout
    assert cli("calls", "--scope", "acme").returncode == cli("reload").returncode == 4


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"token": "t", "all_scopes": True}, "must not have execute"),
        ({}, "one of token and token_file"),
        ({"token_file": "absent"}, "cannot read"),
        ({"token_file": "empty"}, "not empty"),
    ],
)
def test_a_mistake_in_a_token_is_named(tmp_path, keys, cause):
    (tmp_path / "empty").touch()
    (tmp_path / "toolkernel.toml").write_text(table("[[tokens]]", name="n", **keys))
    assert cause in run_cli("check", cwd=tmp_path).stderr

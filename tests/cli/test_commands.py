"""The commands that talk to a server."""

import json
import os
import pty
import re
import signal
import subprocess

import pytest

from tests.support.servers import COMMAND, run_cli


def test_call_prints_content_and_keeps_progress_apart(server, session):
    arguments = ("call", "charge", '{"name":"paid"}', "--id", "c", "--session", session.id)
    first, again = server.cli(*arguments), server.cli(*arguments)
    assert (first.returncode, first.stdout, again.stdout) == (0, "paid\n", "paid\n")
    assert first.stderr.strip().isdigit()
    assert "replayed" in again.stderr


def test_call_reads_standard_input_and_prints_json(server):
    reply = json.loads(
        server.cli("call", "echo", "-", "--json", input='{"n":9007199254740993}').stdout
    )
    assert (reply["result"]["output"], reply["replayed"]) == ({"n": 9007199254740993}, False)


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["fail"], 1),
        (["echo", "--timeout", "nan"], 2),
        (["echo", "--workspace", ".."], 4),
        (["hang", "--timeout", "0.1"], 6),
        (["die"], 7),
    ],
)
def test_exit_codes(server, arguments, code):
    done = server.cli("call", *arguments)
    assert done.returncode == code
    assert "Traceback" not in done.stderr


def test_an_absent_server(tmp_path):
    done = run_cli("tools", "--target", f"unix:{tmp_path}/absent")
    assert done.returncode == 3
    assert done.stderr.startswith(f"toolkernel: no server answers at unix:{tmp_path}/absent")
    assert done.stderr.count("\n") == 1


@pytest.mark.parametrize(("by", "code"), [("ctrl-c", 130), ("cancel", 5)])
def test_a_running_call_is_cancelled(server, session, by, code):
    key = ["--session", session.id]
    command = [*COMMAND, "call", "hang", "--id", "c", *key, "--target", server.address]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as calling:
        session.next("tool_started")
        if by == "ctrl-c":
            calling.send_signal(signal.SIGINT)
        else:
            assert server.cli("cancel", "c", *key).stdout == "cancelled 1 call\n"
    assert calling.returncode == code
    assert session.result().is_cancelled


def test_listings_are_readable_and_their_text_is_inert(server, session):
    id = "\x1b]0;title\x07[red]"
    session.execute("fail", {"message": "\x1b[2J"}, id=id)
    for command in (["calls"], ["watch", "--stop-at-end"]):
        text = server.cli(*command, "--session", session.id).stdout
        assert "failed" in text
        assert r"\x1b]0;title\x07[red]" in text
        assert "\x1b" not in text
    assert json.loads(server.cli("calls", "--session", session.id, "--json").stdout)[0]["id"] == id
    lines = server.cli("watch", "--session", session.id, "--stop-at-end", "--json").stdout
    assert [json.loads(line)["kind"] for line in lines.splitlines()] == [
        "tool_started",
        "tool_failed",
    ]
    assert "Add two numbers." in server.cli("tools").stdout


def test_on_a_terminal_progress_is_live_and_content_is_inert(server, ledger):
    ours, theirs = pty.openpty()
    input = json.dumps({**ledger.held, "name": "\x1b]0;title\x07"})
    command = [*COMMAND, "call", "charge", input, "--target", server.address]
    env = os.environ | {"TERM": "xterm"}
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=env):
        screen = b""
        while not re.search(rb"charge: \d", screen):
            screen += os.read(ours, 4096)
        ledger.release()
        while b"title" not in screen:
            screen += os.read(ours, 4096)
    os.close(ours)
    os.close(theirs)
    assert rb"\x1b]0;title" in screen


def test_an_artifact_is_written_out_and_no_proxy_is_asked(server, session):
    id = session.execute("save", {"data": "saved"}).output
    env = os.environ | {"http_proxy": f"http://{server.address}", "no_proxy": ""}
    assert server.cli("artifact", id, env=env).stdout == "saved"
    assert (
        server.cli(
            "watch", "--session", session.id, "--kind", "completed", "--stop-at-end"
        ).stdout.count("\n")
        == 1
    )
    assert run_cli("--version").stdout.startswith("toolkernel ")

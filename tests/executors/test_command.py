import json
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest

from tests.support import sampling
from tests.support.servers import executor
from toolkernel import ErrorKind, ExecutionContext

COMMANDS = """
[[executors]]
kind = "command"
name = "arguments"
argv = ["printf", "[%s]", "{text}", "--n={n}", "{{text}}"]
input_schema = '{"type": "object", "properties": {"text": {}, "n": {}}}'

[[executors]]
kind = "command"
name = "cat"
argv = ["cat"]
output = "json"

[[executors]]
kind = "command"
name = "prose"
argv = ["echo", "hello"]
output = "json"
"""


def test_an_argument_stays_one_argument_and_json_goes_both_ways(start_server):
    client = start_server(COMMANDS).client()
    text = "$(id); 'a b' {n}"
    output = client.execute("arguments", {"text": text, "n": 7}).output
    assert output == {"exit_code": 0, "stdout": f"[{text}][--n=7][{{text}}]", "stderr": ""}
    assert client.execute("arguments", {"text": ""}).output["stdout"] == "[][{text}]"
    assert client.execute("arguments", {"text": "\0"}).error.kind is ErrorKind.VALIDATION_ERROR
    large = {"n": 2**70, "text": "é" * 100_000}
    assert json.loads(client.execute("cat", large).output_json) == large
    assert client.execute("prose").error.kind is ErrorKind.OUTPUT_ERROR


def test_a_non_zero_exit_keeps_the_output(session):
    result = session.execute("sh", {"script": "echo out; echo oops >&2; exit 3"})
    assert result.error.kind is ErrorKind.EXECUTION_ERROR
    assert result.output == {"exit_code": 3, "stdout": "out\n", "stderr": "oops\n"}
    assert "oops" in result.content


@pytest.mark.parametrize(
    ("ending", "is_in_doubt"),
    [
        ("kill -KILL $$", True),
        ("kill -TERM $$", True),
        ("sh -c 'kill -KILL $$'; exit $?", True),
        ("exit 1", False),
        ("exit 129", False),
        ("exit 141", False),
        ("exit 255", False),
    ],
)
def test_a_command_that_a_signal_killed_is_in_doubt(session, ending, is_in_doubt):
    result = session.execute("sh", {"script": f"echo charged; {ending}"})
    assert (result.is_unknown, result.output["stdout"]) == (is_in_doubt, "charged\n")
    assert len(session.unresolved()) == is_in_doubt


def test_a_command_that_was_stopped_for_writing_too_much_is_in_doubt(start_server):
    client = start_server("[limits]\nmax_output_bytes = 1000").client()
    assert client.execute("sh", {"script": "yes"}).error.kind is ErrorKind.OUTPUT_ERROR
    assert len(client.list_calls(unresolved=True).calls) == 1


def test_bad_bytes_are_replaced_and_a_split_character_is_whole(session):
    script = r"printf '\377\376\342\202'; sleep 0.05; printf '\254'"
    assert session.execute("sh", {"script": script}).output["stdout"] == "\ufffd\ufffd€"


def test_it_runs_in_the_workspace_without_the_servers_environment(server, session):
    (workspace := server.directory / session.id).mkdir()
    context = ExecutionContext(workspace=session.id)
    stdout = session.execute("sh", {"script": "pwd; env"}, context=context).output["stdout"]
    assert stdout.startswith(f"{workspace}\n")
    assert "TOOLKERNEL_IDEMPOTENCY_KEY=" in stdout
    assert "SERVER_SECRET" not in stdout


@pytest.mark.timeout(300)
def test_many_commands_with_a_watch_open(start_server):
    count = sampling.size(whole=2000, sample=250)
    server = start_server()
    client = server.client()
    watch = client.watch(kinds=["tool_completed"])
    with ThreadPoolExecutor(33) as threads:
        seen = threads.submit(lambda: list(islice(watch, count)))
        results = threads.map(lambda n: client.execute("sh", {"script": f"echo {n}"}), range(count))
        outputs = [result.output for result in results]
    assert outputs == [{"exit_code": 0, "stdout": f"{n}\n", "stderr": ""} for n in range(count)]
    assert len(seen.result()) == count
    assert server.log == ""


def test_a_script_that_was_saved_on_windows_says_so(start_server, tmp_path):
    starts = {"crlf": b"#!/bin/sh\r\n", "bom": b"\xef\xbb\xbf#!/bin/sh\n"}
    for name, start in starts.items():
        (tmp_path / name).write_bytes(start + b"true")
        (tmp_path / name).chmod(0o700)
    config = "".join(executor("command", name=n, argv=[f"./{n}"]) for n in (*starts, "absent"))
    client = start_server(config, directory=tmp_path).client()
    assert ["#! line" in client.execute(n).content for n in (*starts, "absent")] == [1, 1, 0]

"""What a sandbox stops and what it allows, under each backend, as root and not."""

import os
import socket
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from tests.support.calls import Session, eventually
from tests.support.servers import COMMAND
from toolkernel import ExecutionContext


@pytest.fixture
def session(server):
    return Session(server.client(token="acme"), uuid.uuid4().hex)


@pytest.fixture
def sh(session):
    def run(script, tool="sh", workspace=""):
        context = ExecutionContext(workspace=workspace)
        return session.execute(tool, {"script": script}, context=context)

    return run


def named(mark):
    return [p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == ["sleep", mark]]


def unique_seconds():
    return f"600.{uuid.uuid4().int % 10**9}"


def test_it_reads_the_system_and_writes_its_workspace(server, sh):
    home = server.directory
    result = sh('echo hi > own; cat own; pwd; echo x > "$TMPDIR/t"; cat ~/t >&2', workspace="a")
    workspace = home / "tenants/acme/a"
    assert result.output == {"exit_code": 0, "stdout": f"hi\n{workspace}\n", "stderr": "x\n"}
    assert (workspace / "own").read_text() == "hi\n"
    assert not sh('cat "$TMPDIR/t"').is_success
    for path in ("../a/own", home / ".env", home / "docs/manual", "/etc/shadow"):
        assert not sh(f"cat {path}", workspace="b").is_success, path
    for path in ("../a/new", home / "new", home / "cache/new", f"/usr/{uuid.uuid4()}"):
        sh(f"echo > {path}", workspace="b")
        assert not (workspace / path).exists()
    assert sh(f"cat {home}/docs/manual > {home}/cache/copy", "wide").is_success
    assert (home / "cache/copy").read_text() == "readable"


def test_no_table_shows_the_store_the_config_or_another_tenant(server, sh):
    home, pid = server.directory, server.process.pid
    hidden = ["toolkernel.db", "toolkernel.db-wal", "toolkernel.toml", "toolkernel.toml.bak"]
    for name in [*hidden, ".env", "reviewer.token", "tenants/rival/plans"]:
        assert (home / name).exists()
        for script in (
            f"cat {home / name}",
            f"ln -sf {home / name} link && cat link",
            f"ln {home / name} hard && cat hard",
            f"cat /proc/{pid}/cwd/{name}",
        ):
            assert sh(script, "wide").output["stdout"] == "", script
    assert "plans" not in sh(f"ls {home}/tenants/rival", "wide").output["stdout"]
    assert sh(f"cat /proc/{pid}/environ /proc/{pid}/cmdline", "wide").output["stdout"] == ""
    assert sh(f"cat {home}/notes", "wide").output["stdout"] == "readable"


def test_it_holds_no_capability_and_no_descriptor_of_the_servers(session, sh):
    script = "exec sh -c 'for n in $(seq 3 99); do test -e /proc/$$/fd/$n && echo $n; done; true'"
    assert sh(script).output["stdout"] == ""
    assert sh("test -d /proc/1/fd/3 || test -d /proc/1/fd/4 && echo open").output["stdout"] == ""
    assert "0000000000000000" in sh("exec grep CapEff /proc/self/status").output["stdout"]
    code = "import os, stat; output = stat.S_ISFIFO(os.fstat(2).st_mode); print('to the log')"
    assert session.execute("run", {"code": code}).output is True


def test_it_cannot_signal_or_limit_the_server(server, sh):
    pid = server.process.pid
    assert not sh(f"kill -0 {pid}", "wide").is_success
    assert not sh(f"prlimit --pid {pid} --core=0:0", "wide").is_success
    assert sh("sleep 600 & kill $!; ulimit -n 100").is_success


def test_the_network(server, sh):
    def connects(tool, family, address, kind="SOCK_STREAM"):
        code = f"import socket as s; c = s.socket(s.{family}, s.{kind}); c.connect({address!r})"
        return sh(f'python3 -c "{code}; c.send(bytes(1))"', tool).is_success

    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
    ):
        udp.bind(("127.0.0.1", 0))
        udp.setblocking(False)
        assert connects("wide", "AF_INET", tcp.getsockname())
        assert not connects("sh", "AF_INET", tcp.getsockname())
        connects("sh", "AF_INET", udp.getsockname(), "SOCK_DGRAM")
        with pytest.raises(BlockingIOError):
            udp.recv(1)
    assert not connects("wide", "AF_UNIX", str(server.directory / "kernel.sock"))


@pytest.mark.parametrize("ending", ["exit", "cancel"])
def test_a_process_that_calls_setsid_is_stopped(session, ending):
    mark = unique_seconds()
    script = f"(setsid sh -c 'trap \"\" TERM; exec sleep {mark}' &); "
    script += "trap 'echo asked; exit' TERM; echo up; until test -e go; do sleep 0.01; done; rm go"
    session.submit("sh", {"script": script}, id="c", wait=False)
    next(session.client.stream_output("c", session_id=session.id))
    eventually(lambda: named(mark))
    session.cancel("c") if ending == "cancel" else session.execute("sh", {"script": "touch go"})
    result = session.result()
    assert not named(mark)
    assert ("asked" in result.output["stdout"]) == result.is_cancelled == (ending == "cancel")


def test_each_limit_is_named(session, sh):
    hog = "python3 -c 'import time; x = bytearray([1]) * 120_000_000; time.sleep(600)'"
    for script, limit in (
        ("for n in $(seq 20); do sleep 600 & done; wait", "max_processes is 8"),
        (f"{hog} & {hog}", "memory_bytes is 200,000,000"),
        ("head -c 200000 /dev/zero > big", "max_file_bytes is 10,000"),
    ):
        assert f"its sandbox, whose {limit}" in sh(script, "small").content
    for code, limit in (
        ("bytearray(10**9)", "memory_bytes"),
        ("open('big', 'wb').write(bytes(10**6))", "max_file_bytes"),
    ):
        assert f"in its sandbox, whose {limit}" in session.execute("run", {"code": code}).content


def test_a_command_that_a_signal_killed_is_in_doubt(sh):
    assert sh("kill -KILL $$").is_unknown


@pytest.mark.parametrize(
    ("tool_name", "input", "runs"),
    [
        ("sh", {"script": "kill -KILL $$"}, True),
        ("run", {"code": "1 / 0"}, True),
        ("mcp.exit_with_a_child", {"ledger": "/dev/null"}, True),
        ("wide", {"script": "kill -KILL $$"}, False),
    ],
)
def test_a_call_in_doubt_may_be_repeated_if_it_had_no_network(session, tool_name, input, runs):
    assert session.runs_again(tool_name, input) == runs


def test_usual_programs_run(sh):
    script = "git init -q repo && node -p '1 + 1' && java -version && python3 -c 'import ssl'"
    result = sh(script)
    assert result.is_success, result.content


def test_a_worker_belongs_to_one_credential_and_workspace(server, session):
    def remember(session, workspace=""):
        context = ExecutionContext(workspace=workspace)
        return session.execute("remember", {"note": workspace}, context=context).output

    assert [remember(session, name) for name in "aba"] == [["a"], ["b"], ["a", "a"]]
    assert remember(Session(server.client(token="colleague"), "s"), "a") == ["a"]
    assert remember(Session(server.client(token="rival"), "s")) == [""]
    for name in ("toolkernel.db", ".env", "tenants/rival/plans"):
        assert session.execute("run", {"code": f"open('{server.directory / name}')"}).error
    large = session.execute("run", {"code": "output = 'x' * 3_000_000"})
    assert len(session.client.read_artifact(large.output_artifact)) == 3_000_002


def test_a_worker_follows_a_workspace_that_is_made_anew(session, sh):
    for text in ("one", "two"):
        sh(f"rm -rf anew; mkdir anew; printf {text} > anew/file")
        code, there = "output = open('file').read()", ExecutionContext(workspace="anew")
        assert session.execute("run", {"code": code}, context=there).output == text
    assert (
        "exited with code 3" in session.execute("run", {"code": "import os; os._exit(3)"}).content
    )


def test_variables_reach_the_program_and_nothing_outside_its_sandbox(session):
    script = {"script": 'test "$TOOLKERNEL_SECRET_KEY" = "a b" && echo "$LD_DEBUG"'}
    output = session.execute("traced", script, secrets={"key": "a b"}).output
    assert output["stdout"] == "files\n"
    assert "libc.so" in output["stderr"] and "bwrap" not in output["stderr"]


def test_an_mcp_server_belongs_to_one_credential_and_workspace(server, session):
    def write(session, path):
        return session.execute("mcp.write", {"path": str(path)})

    rival, home = Session(server.client(token="rival"), "s"), server.directory
    assert write(session, "by_mcp").output == {"writes": 1}
    assert write(session, "by_mcp").output == {"writes": 2}
    assert write(rival, "by_mcp").output == {"writes": 1}
    assert write(rival, home / "tenants/acme/stolen").error
    assert {path.parent.name for path in home.rglob("by_mcp")} == {"acme", "rival"}


def test_check_names_the_backend(server):
    report = subprocess.check_output([*server.wrapper, *COMMAND, "check"], cwd=server.directory)
    assert f"sandboxed with {server.backend}: sh" in report.decode()


def test_nothing_outlives_a_killed_server(server, session):
    mark = unique_seconds()
    script = f"touch $TMPDIR/{mark}; setsid sleep {mark} & wait"
    session.submit("sh", {"script": script}, id="c", wait=False)
    eventually(lambda: named(mark))
    [left] = Path(os.environ.get("TMPDIR", "/tmp")).glob(f"toolkernel-sandbox-*/{mark}")
    server.crash_and_restart()
    eventually(lambda: not named(mark) and not left.parent.exists())
    assert session.result().is_unknown


def test_parallel_calls_of_a_tool_that_keeps_state_share_a_worker(server):
    client, context = server.client(token="colleague"), ExecutionContext(workspace="b")

    def remember(note):
        return client.execute("remember", {"note": note}, context=context).output

    with ThreadPoolExecutor() as threads:
        list(threads.map(remember, "abcd"))
    assert sorted(remember("e")) == list("abcde")

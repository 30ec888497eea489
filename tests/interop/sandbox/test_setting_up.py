"""Choosing a backend, reloading, the contract, and the coding example at work."""

import os
import shutil
import subprocess

import psutil
import pytest

from tests.support.calls import Session, eventually
from tests.support.endpoint import Endpoint
from tests.support.servers import ROOT, Server, executor, run_cli, token
from toolkernel_server.testing import ExecutorContract, Sample

SH = executor("command", name="sh", argv=["/bin/sh", "-c", "{script}"], sandbox=True)


class TestContract(ExecutorContract):
    succeeds = (Sample("say", {"n": "1"}, output=1), Sample("say", {"n": "2"}, output=2))
    fails = Sample("refuse")
    blocks = Sample("block")

    def executors(self):
        commands = {"say": ["echo", "{n}"], "refuse": ["false"], "block": ["sleep", "600"]}
        common = {"kind": "command", "output": "json", "sandbox": True}
        return [{"name": name, "argv": argv, **common} for name, argv in commands.items()]


@pytest.fixture
def home(tmp_path):
    (tmp_path / "workspace").mkdir()
    return tmp_path


def test_it_falls_back_and_fails_closed(home):
    def check(config, **env):
        (home / "toolkernel.toml").write_text(f'server.workspace_root = "workspace"\n{config}')
        return run_cli("check", cwd=home, env=os.environ | env)

    (home / "bin").mkdir()
    (home / "bin/bwrap").write_text("#!/bin/sh\necho 'bwrap: no user namespaces' >&2; exit 1")
    (home / "bin/bwrap").chmod(0o755)
    assert "sandboxed with bubblewrap" in check(SH).stdout
    assert "sandboxed with landlock" in check(SH, PATH=str(home / "bin")).stdout
    refused = check(SH.replace("true", '{ backend = "bubblewrap" }'), PATH=str(home / "bin"))
    assert refused.returncode and "no user namespaces); install bubblewrap" in refused.stderr


@pytest.fixture
def with_each_setup(start_server, home):
    """Give a session on a server whose bwrap, once it has passed its trial, runs a script first."""

    def start(script, config=SH):
        (home / "bin").mkdir()
        (bwrap := home / "bin/bwrap").symlink_to(real := shutil.which("bwrap"))
        settings = {"workspace_root": "workspace", "env": {"PATH": f"{home}/bin:{os.defpath}"}}
        server = start_server(config, directory=home, test_tools=False, **settings)
        bwrap.unlink()
        bwrap.write_text(f'#!/bin/bash\ncd {home}\n{script}\nexec {real} "$@"')
        bwrap.chmod(0o755)
        return Session(server.client(), "s")

    return start


def test_a_sandbox_that_cannot_be_set_up_says_why_and_has_no_effect(with_each_setup):
    session = with_each_setup("echo 'bwrap: no more namespaces' >&2; exit 1")
    result = session.execute("sh", {"script": "true"})
    assert (result.error.kind, result.effect) == ("unavailable", "none")
    assert "could not start: bwrap: no more namespaces." in result.content


@pytest.mark.parametrize(
    ("change", "seen"),
    [
        ("rm -f brief", ["data:old", "state:old"]),
        ("test -e brief && rm brief data && echo new > data", ["data:new", "state:old"]),
        ("test -e brief && rm brief state && echo new > state", ["data:old", "state:new"]),
        ("rm data && echo new > data", ["brief:old", "state:old"]),
    ],
    ids=["removed", "replaced", "writable and replaced", "always replaced"],
)
def test_a_command_runs_once_though_a_file_changes_during_the_setup(
    with_each_setup, home, change, seen
):
    for name in ("brief", "data", "state"):
        (home / name).write_text("old\n")
    session = with_each_setup(change, SH.replace("true", '{ read = ["."], write = ["state"] }'))
    result = session.execute(
        "sh", {"script": "echo ran >> runs; cd ..; grep -s . brief data state || true"}
    )
    assert (result.output["stdout"].split(), result.output["stderr"]) == (seen, "")
    assert (home / "workspace/runs").read_text() == "ran\n"


def test_a_cancel_during_the_setup_leaves_no_process(with_each_setup, home):
    session = with_each_setup("echo $$ > setting-up.new; mv setting-up.new setting-up; sleep 600")
    session.submit("sh", {"script": "true"}, id="c", wait=False)
    eventually((home / "setting-up").exists)
    session.cancel("c")
    assert session.result().is_cancelled
    assert not psutil.pid_exists(int((home / "setting-up").read_text()))


def test_a_tool_that_would_run_in_the_server_is_refused(home):
    (home / "own.py").write_text(
        "from toolkernel import tool\n@tool(isolation='thread')\ndef f(): ..."
    )
    config = executor("python", module="own.py", sandbox=True)
    (home / "toolkernel.toml").write_text(f'server.workspace_root = "workspace"\n{config}')
    assert "'f' has isolation = 'thread'" in run_cli("check", cwd=home).stderr


def test_a_reload_that_adds_a_tenant_hides_its_workspace(start_server, home):
    (home / "rival").mkdir()
    (home / "rival/plans").write_text("plans")
    wide = SH.replace("true", '{ read = ["."] }') + token("acme")
    wide += token("root", roles=["operate"], all_scopes=True)
    server = start_server(wide, directory=home, test_tools=False, workspace_root="workspace")
    client, read = server.client(token="acme"), {"script": "cat ../rival/plans"}
    assert client.execute("sh", read).is_success
    rival = token("rival", "rival", workspace_root="rival")
    server.configure(wide + rival, test_tools=False, workspace_root="workspace")
    server.client(token="root").reload()
    assert not client.execute("sh", read).is_success


def test_the_processes_that_start_sandboxes_are_replaced(start_server, home):
    server = start_server(SH, directory=home, test_tools=False, workspace_root="workspace")
    children = psutil.Process(server.process.pid).children()
    [launcher] = [each for each in children if "sandbox.dispatcher" in " ".join(each.cmdline())]
    for supervisor in launcher.children():
        supervisor.kill()
        eventually(lambda gone=supervisor: not gone.is_running())
    assert server.client().execute("sh", {"script": "true"}).is_success
    launcher.kill()
    eventually(lambda: launcher.status() == psutil.STATUS_ZOMBIE)
    assert server.client().execute("sh", {"script": "true"}).is_success


def make_repository(folder):
    (work := folder / "work").mkdir()
    (work / "prices.py").write_text("def total(prices):\n    return max(prices)\n")
    (work / "test_prices.py").write_text(
        "import os, time, unittest\nfrom prices import total\n\n"
        "class Test(unittest.TestCase):\n    def test_total(self):\n"
        "        print('waiting for a reader', flush=True)\n"
        "        while not os.path.exists('../seen'): time.sleep(0.01)\n"
        "        self.assertEqual(total([1, 2]), 3)\n"
    )
    git = "git init -q && git add . && git -c user.name=t -c user.email=t@example.com commit -qm t"
    subprocess.run(git, shell=True, cwd=work, check=True)


@pytest.mark.parametrize("backend", ["bubblewrap", "landlock"])
def test_the_coding_example_mends_a_failing_test(tmp_path, backend):
    home = shutil.copytree(ROOT / "examples/coding", tmp_path / "coding")
    config = (home / "toolkernel.toml").read_text().replace("sandbox = true", "sandbox = { }")
    config = config.replace("sandbox = {", f'sandbox = {{ backend = "{backend}",')
    env = {"AGENT_TOKEN": "agent", "REVIEWER_TOKEN": "reviewer"}
    server = Server(home, env=env, store="toolkernel.db")
    (home / "toolkernel.toml").write_text(config.replace(", }", " }"))
    make_repository(home / "workspace")
    server.start()
    agent, reviewer = (Session(server.client(token=name), "s") for name in env.values())
    try:
        assert agent.execute("shell", {"command": "git clone -q work shop"}).is_success
        test = {"command": "cd shop && python3 -B -m unittest"}
        agent.submit("shell", test, id="c", wait=False)
        pieces = agent.client.stream_output("c", session_id="s")
        assert next(pieces).data.startswith(b"waiting") and agent.get().result is None
        agent.execute("write_file", {"path": "seen", "text": ""})
        assert b"AssertionError: 2 != 3" in b"".join(piece.data for piece in pieces)
        assert agent.result().is_failure

        assert "max(prices)" in agent.execute("read_file", {"path": "shop/prices.py"}).content
        agent.execute("edit_file", {"path": "shop/prices.py", "old": "max", "new": "sum"})
        assert agent.execute("shell", test).is_success
        assert agent.execute("read_file", {"path": "../toolkernel.toml"}).is_failure

        agent.execute("python", {"code": "from shop.prices import total; bill = total([2, 3])"})
        assert agent.execute("python", {"code": "print(bill)"}).content == "5\n"
        slow = {"code": "import os, time; os.system('echo from a child'); time.sleep(600)"}
        agent.submit("python", slow, id="slow", wait=False)
        assert next(agent.client.stream_output("slow", session_id="s")).data == b"from a child\n"
        agent.cancel("slow")
        assert "from a child" in agent.result("slow").content

        with Endpoint() as site:
            fetch = {"command": f"curl -s --noproxy '*' {site.url}/?body=hello"}
            assert agent.execute("shell", fetch).is_failure
            paused = agent.submit("shell_with_network", fetch, id="n", through_approvals=False)
            assert paused.call.state == "awaiting_approval" and not site.requests
            reviewer.decide("n", "approve")
            assert agent.result("n").output["stdout"] == "hello"
    finally:
        server.close()

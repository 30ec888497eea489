"""Reloading a running server."""

import signal
import ssl
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import httpx2
import psutil
import pytest

from tests.support.calls import Session, eventually, is_running, refusal
from tests.support.certificates import Certificates
from tests.support.forks import FRESH_PROCESS
from tests.support.servers import ROOT, executor, rule, table, token
from toolkernel import Tls, ToolCall, UnavailableError
from toolkernel_server import embed

OWN_TOOLS = """
import asyncio, os, time
from pathlib import Path
from helper import VERSION
from toolkernel import ExecutionContext, tool

@tool
def in_worker(context: ExecutionContext, until: str = "") -> int:
    context.progress(str(os.getpid()))
    while until and not Path(until).exists():
        time.sleep(0.005)
    return VERSION

@tool
async def inline(context: ExecutionContext, until: str = "") -> int:
    context.progress(str(os.getpid()))
    while until and not Path(until).exists():
        await asyncio.sleep(0.005)
    return VERSION
"""
OWN = executor("python", module="own.py")
ENDINGS = {"after_sequence": 0, "kinds": ["tool_completed"]}
ROOT_TOKEN = token("root", roles=["operate"], all_scopes=True)


@pytest.fixture
def code(tmp_path):
    """Writes the version that the tools return. Each has the same size, as many edits do."""
    (tmp_path / "own.py").write_text(OWN_TOOLS)

    def write(version):
        (tmp_path / "helper.py").write_text(f"VERSION = {version}\n")

    write(1)
    return write


def versions(session):
    return [session.execute(name).output for name in ("in_worker", "inline")]


def test_running_calls_finish_as_they_began(start_server, tmp_path, code, ledger):
    server = start_server(OWN, directory=tmp_path, test_tools=False)
    session, held = Session(server.client(), "s"), {"until": ledger.held["until"]}
    [old_worker] = session.start("in_worker", held, id="a")
    session.start("inline", held, id="b")
    code(2)
    server.configure(OWN + rule("output == 1", "deny", phase="post"), test_tools=False)
    session.client.reload()
    assert versions(session) == [2, 2]
    ledger.release()
    assert [session.result(id).output for id in "ab"] == [1, 1]
    eventually(lambda: not is_running(old_worker))


@pytest.mark.slow
def test_sighup_reloads_and_the_report_names_what_changed(start_server, tmp_path, code):
    server = start_server(directory=tmp_path)
    session = Session(server.client(), "s")
    server.configure(OWN + rule('scope == "gone"', "deny"), retention=5)
    server.signal(signal.SIGHUP)
    eventually(lambda: "the reload for SIGHUP is done, on this replica alone" in server.log)
    assert versions(session) == [1, 1]
    server.configure(
        OWN + rule('tool == "inline" || scope == "x"', "deny"), test_tools=False, lease=5
    )
    report = session.client.reload()
    assert ("add" in report.removed_tools, report.added_tools) == (True, ())
    assert report.needs_restart == ("server.lease",)
    [warning] = report.warnings
    assert warning.startswith("rule 1 names the scope 'x', which no credential has")
    for said in ("server.retention has changed", "rule 1 names the scope 'gone'"):
        assert said in server.log
    assert session.execute("inline").error.kind == "denied"


BAD_FILES = [
    ("toolkernel.toml", "", "no credential left"),
    ("toolkernel.toml", ROOT_TOKEN, "no executor left"),
    ("toolkernel.toml", "[[rules", "toolkernel.toml: Expected"),
    ("toolkernel.toml", ROOT_TOKEN + OWN + rule("tool ==", "deny"), "rule 1"),
    ("toolkernel.toml", ROOT_TOKEN + OWN + rule('tool == "inlin"', "deny"), "mean 'inline'"),
    ("toolkernel.toml", ROOT_TOKEN + OWN + "[tools.gone]", "matches no tool"),
    ("toolkernel.toml", ROOT_TOKEN + OWN + OWN, "two tools are named"),
    ("own.py", "import helper\nhelper.VERSION = 9\n1 / 0", "ZeroDivisionError"),
]


@pytest.mark.slow
def test_a_bad_config_changes_nothing(start_server, tmp_path, code):
    server = start_server(OWN + ROOT_TOKEN + token("agent"), directory=tmp_path, test_tools=False)
    children = psutil.Process(server.process.pid).children
    before = len(children())
    for number, (name, text, cause) in enumerate(BAD_FILES, 1):
        good = (file := tmp_path / name).read_text()
        file.write_text(text)
        with refusal("FAILED_PRECONDITION", cause):
            server.client(token="root").reload()
        assert versions(Session(server.client(token="agent"), "s")) == [1, 1]
        assert server.log.count("has changed nothing") == number
        eventually(lambda: len(children()) == before)
        file.write_text(good)


def test_only_a_revoked_credentials_stream_drops(start_server, tmp_path):
    (secret := tmp_path / "agent.token").write_text("old\n")
    config = table("[[tokens]]", name="agent", scope="acme", token_file="agent.token")
    config += token("oncall", roles=["operate"]) + ROOT_TOKEN
    server = start_server(config, directory=tmp_path)
    oncall = server.client(token="oncall", reconnect_timeout=0)
    server.client(token="old").execute("echo")
    leaked, kept = (each.watch(**ENDINGS) for each in (server.client(token="old"), oncall))
    assert next(leaked) == next(kept)
    with refusal("PERMISSION_DENIED", "all_scopes"):
        oncall.reload()
    secret.write_text("new\n")
    server.client(token="root").reload()
    server.client(token="new").execute("echo", id="after")
    assert next(kept).call.id == "after"
    for request in (lambda: next(leaked), server.client(token="old").list_tools):
        with refusal("UNAUTHENTICATED"):
            request()


@pytest.mark.slow
def test_the_first_credential_ends_anonymous_streams(start_server):
    server = start_server(http=True)
    client = server.client()
    client.execute("echo")
    next(watch := client.watch(**ENDINGS))
    server.configure(token("agent"))
    client.reload()
    with refusal("UNAUTHENTICATED"):
        next(watch)
    path = "/toolkernel.v1.KernelService/ListTools"
    assert server.http(server.startup_token).post(path, json={}).status_code == 401


def test_new_certificates_and_a_new_authority_serve_both_ports(start_server, tmp_path):
    def pki(name):
        (directory := tmp_path / name).mkdir()
        certificates = Certificates(directory)
        return certificates.mutual_config() + ROOT_TOKEN, certificates.client("agent.test")

    def over_http(tls):
        context = ssl.create_default_context(cafile=tls.ca_file)
        context.load_cert_chain(tls.cert_file, tls.key_file)
        path = "/toolkernel.v1.KernelService/GetCaller"
        return server.http(verify=context).post(path, json={}).json()["name"]

    (old_config, old), (new_config, new) = pki("old"), pki("new")
    server = start_server(old_config, http=True)
    assert over_http(old) == "agent.test"
    server.configure(new_config)
    server.client(token="root", tls=old).reload()
    assert over_http(new) == "agent.test"
    assert server.client(tls=new).execute("echo").is_success
    stale = Tls(ca_file=new.ca_file, cert_file=old.cert_file, key_file=old.key_file)
    with pytest.raises(UnavailableError):
        server.client(tls=stale, reconnect_timeout=0).list_tools()
    with pytest.raises(httpx2.TransportError):
        over_http(stale)


@pytest.mark.slow
def test_an_unchanged_mcp_server_keeps_running(start_server):
    command = [sys.executable, ROOT / "tests/support/mcp_sdk_server.py", "stdio"]
    server = start_server(executor("mcp", command=command), test_tools=False)
    client = server.client()
    pid = client.execute("about").output["pid"]
    client.reload()
    assert client.execute("about").output["pid"] == pid
    server.configure(executor("mcp", command=command, env={"GIVEN": "new"}), test_tools=False)
    client.reload()
    assert client.execute("about").output["given"] == "new"
    eventually(lambda: not is_running(pid))


@pytest.mark.slow
def test_watch_reloads_the_code_alone_at_each_save(start_server, tmp_path, code):
    server = start_server(OWN, directory=tmp_path, test_tools=False, arguments=["--watch"])
    session = Session(server.client(), "s")
    server.configure(OWN + rule("true", "deny"), test_tools=False)
    code(2)
    eventually(lambda: versions(session) == [2, 2])
    code("(")
    eventually(lambda: "SyntaxError" in server.log)
    assert versions(session) == [2, 2]
    code(3)
    eventually(lambda: versions(session) == [3, 3])


async def test_an_embedded_kernel_cannot_reload(tmp_path):
    async with embed(store=tmp_path / "store.db") as kernel:
        with refusal("FAILED_PRECONDITION", "toolkernel serve"):
            await kernel.reload()


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_reloads_under_load_lose_no_call_and_leave_nothing_behind(start_server, tmp_path, code):
    reloads = 100
    config = executor("python", module="own.py", max_workers=2) + rule(
        'context.caller_id == "x"', "deny"
    )
    server = start_server(config, directory=tmp_path, test_tools=False, env=FRESH_PROCESS)
    client, process = server.client(reconnect_timeout=0), psutil.Process(server.process.pid)
    watch, ids = client.watch(kinds=["tool_completed"]), count()

    def call(_):
        tool_name = ("in_worker", "inline")[(id := next(ids)) % 2]
        return client.submit(ToolCall.of(tool_name, id=str(id))).result

    def one_round(version):
        """Calls go on for as long as the reload takes, and there are at least 50."""
        code(version)
        reloading, results = threads.submit(client.reload), []
        while len(results) < 50 or not reloading.done():
            results += threads.map(call, range(10))
        assert reloading.result() and {each.output for each in results} <= {version - 1, version}
        return len(results)

    def footprint():
        eventually(lambda: len(process.children()) <= 3)  # The guardian, and two workers.
        return process.memory_info().rss, process.num_fds(), process.num_threads()

    with ThreadPoolExecutor(11) as threads:
        calls = sum(map(one_round, range(2, 2 + reloads // 2)))
        halfway = footprint()
        calls += sum(map(one_round, range(2 + reloads // 2, 2 + reloads)))
    memory, files, running_threads = (b - a for a, b in zip(halfway, footprint(), strict=True))
    print(f"{reloads} reloads, {calls:,} calls; the second half added {memory / 2**20:.1f} MiB")
    assert memory < 4 * 2**20 and files <= 4 and running_threads <= 4
    assert len({next(watch).call.id for _ in range(calls)}) == calls >= 50 * reloads


def test_a_new_worker_runs_the_last_good_code(start_server, tmp_path, code):
    session = Session(start_server(OWN, directory=tmp_path, test_tools=False).client(), "s")
    code("(")
    with refusal("FAILED_PRECONDITION", "SyntaxError"):
        session.client.reload()
    [pid] = session.start("in_worker", {"until": str(tmp_path / "never")})
    psutil.Process(pid).kill()
    assert session.result().is_unknown and versions(session) == [1, 1]


def test_it_warns_of_rules_and_credentials_that_are_gone(start_server):
    server = start_server(ROOT_TOKEN + token("agent") + rule('tool == "echo"', "deny"))
    server.configure(ROOT_TOKEN + token("payer", capabilities=["pay"]))
    fewer_rules, gone = server.client(token="root").reload().warnings
    assert "from 1 to 0" in fewer_rules and "'agent' is gone" in gone

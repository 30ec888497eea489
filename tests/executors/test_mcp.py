import base64
import json
import shlex
import signal
import sys
from pathlib import Path

import psutil
import pytest

from tests.support import mcp_odd_server
from tests.support.calls import Session, eventually, is_running
from tests.support.endpoint import Endpoint, Recorder
from tests.support.servers import Program, closed_port, executor
from toolkernel import Effect, ErrorKind, RetryPolicy
from toolkernel._shared.results import SURROGATE_NOTICE
from toolkernel_server.testing import ExecutorContract, Sample

SUPPORT = Path(__file__).parents[1] / "support"
SDK = [sys.executable, str(SUPPORT / "mcp_sdk_server.py")]
ODD = [sys.executable, str(SUPPORT / "mcp_odd_server.py")]


@pytest.fixture(
    scope="module", params=[pytest.param("stdio", marks=pytest.mark.slow), "http", "http-2025"]
)
def table(request):
    if request.param == "stdio":
        yield {"command": [*SDK, "stdio"]}
    else:
        with Program(*SDK, request.param, 0) as server:
            yield {"url": f"http://{server.address}/mcp"}


@pytest.fixture
def serve(start_server):
    def start(*tables, config="", **settings):
        config += "\n" + "".join(executor("mcp", **table) for table in tables)
        server = start_server(config, test_tools=False, **settings)
        return server, Session(server.client(), "s")

    return start


def names(session):
    return {spec.name for spec in session.client.list_tools()}


class TestContract(ExecutorContract):
    succeeds = tuple(Sample("double", {"n": n}, {"twice": 2 * n}) for n in (1, 2**60 + 1))
    fails = Sample("refuse")
    blocks = Sample("block")

    @pytest.fixture(autouse=True)
    def transport(self, table):
        self.table = table

    def executors(self):
        return [{"kind": "mcp", **self.table}]


@pytest.mark.slow
def test_progress_a_cancel_and_a_change_of_tools_get_through(serve, table, ledger):
    _, session = serve(table)
    [pid] = session.start("block", ledger.noted)
    assert session.next("tool_progress").fraction == 0.25
    session.cancel("c")
    assert session.result().is_cancelled
    eventually(lambda: ledger.lines == ["told"])
    assert session.execute("about").output["pid"] == pid
    assert "grown" not in names(session)
    session.execute("grow")
    eventually(lambda: "grown" in names(session))
    assert session.execute("grown").is_success


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_no_descendant_outlives_the_kernel(serve, number):
    server, _ = serve({"command": ["sh", "-c", f"sleep 60 & {shlex.join(ODD)}; sleep 60"]})
    descendants = psutil.Process(server.process.pid).children(recursive=True)
    assert len(descendants) >= 3
    server.signal(number)
    server.wait()
    eventually(lambda: not any(is_running(process.pid) for process in descendants))


@pytest.mark.slow
def test_a_server_that_exits_in_mid_call_is_replaced(serve, ledger):
    server, session = serve({"command": [*SDK, "stdio"]})
    first = session.execute("about").output
    assert first["version"] == "2026-07-28"
    assert session.execute(
        "exit_with_a_child", ledger.noted, retry=RetryPolicy(attempts=3)
    ).is_unknown
    assert session.execute("about").output["pid"] != first["pid"]
    [child] = ledger.lines
    assert not is_running(int(child))
    assert "exited with code 1" in server.log


@pytest.mark.slow
def test_a_server_that_hangs_up_is_dead_before_its_call_is_reported_lost(serve):
    server, session = serve({"command": ODD})
    children = psutil.Process(server.process.pid).children()
    [pid] = [child.pid for child in children if ODD[1] in child.cmdline()]
    result = session.execute("fs_read", {"hang_up": True, "wedge": 60})
    assert result.error.kind is ErrorKind.WORKER_LOST
    assert not is_running(pid)


@pytest.mark.parametrize(("mode", "version"), [("http", "2026-07-28"), ("http-2025", "2025-11-25")])
@pytest.mark.slow
def test_an_http_server_that_dies_and_comes_back(serve, mode, version):
    with Program(*SDK, mode, 0) as first:
        _, session = serve({"url": f"http://{first.address}/mcp"})
        assert session.execute("about").output["version"] == version
        session.start("block")
    assert session.result().is_unknown
    down = session.execute("about")
    assert (down.error.kind, down.effect) == (ErrorKind.UNAVAILABLE, Effect.NONE)
    with Program(*SDK, mode, first.port) as second:
        assert session.execute("about").output["pid"] == second.process.pid


def test_a_server_that_is_down_takes_no_other_tool_and_joins_when_it_is_up(serve, tmp_path):
    late = ["sh", "-c", f"test -e {tmp_path}/up && exec {shlex.join(ODD)}"]
    with closed_port() as port:
        server, session = serve(
            {"command": late, "prefix": "late."},
            {"command": ["no-such-program"], "prefix": "absent."},
            {"url": f"http://127.0.0.1:{port}/mcp", "prefix": "far."},
            {"command": ODD, "prefix": "odd."},
        )
        for name in ("late.untyped", "absent.x", "far.x"):
            assert session.execute(name).error.kind is ErrorKind.UNAVAILABLE
        assert session.execute("odd.nope").error.kind is ErrorKind.UNKNOWN_TOOL
        assert session.execute("odd.untyped").is_success
        assert "no-such-program" in server.log
        (tmp_path / "up").touch()
        eventually(lambda: session.execute("late.untyped").is_success)


@pytest.mark.parametrize("arguments", [[], ["loop"]])
def test_every_page_is_listed_and_only_a_broken_schema_is_left_out(serve, arguments):
    server, session = serve({"command": ODD + arguments})
    assert names(session) == {"fs.read", "fs_read", "n" * 100, "recursive", "untyped"}
    assert "'dangling' cannot be used" in server.log
    assert ("repeats its cursor" in server.log) == bool(arguments)
    assert "/next/next" in session.execute("recursive", {"next": {"next": 1}}).content


def test_aliases_are_distinct_stable_and_reach_the_right_tool(serve):
    _, session = serve({"command": ODD})
    aliases = {spec.name: spec.alias for spec in session.client.list_tools()}
    assert all(session.execute(alias).content == name for name, alias in aliases.items())
    _, fewer = serve({"command": ODD, "include": ["fs*", "n*"], "exclude": ["fs_*"]})
    kept = {spec.name: spec.alias for spec in fewer.client.list_tools()}
    assert kept == {name: aliases[name] for name in ("fs.read", "n" * 100)}
    assert max(map(len, kept.values())) == 64


def test_each_kind_of_result(serve):
    _, session = serve({"command": ODD}, config="[limits]\nmax_output_bytes = 50_000")
    data = base64.b64encode(b"bytes").decode()

    def given(*content, **rest):
        return session.execute("untyped", {"result": {"content": content, **rest}})

    result = given(
        {"type": "text", "text": "Look:"},
        {"type": "image", "data": data, "mimeType": "image/png"},
        {"type": "audio", "data": data, "mimeType": "audio/wav"},
        {"type": "resource", "resource": {"uri": "file:///a.pdf", "blob": data}},
        structuredContent={"n": 2**70},
    )
    assert result.output == {"n": 2**70}
    assert result.content.startswith("Look:\n[image: image/png")
    assert data not in result.content
    assert [media.data for media in result.media] == [b"bytes", b"bytes"]
    assert session.client.read_artifact(result.artifacts[0]) == b"bytes"
    failure = given({"type": "text", "text": "It broke."}, isError=True)
    assert (failure.error.kind, failure.error.message) == (ErrorKind.EXECUTION_ERROR, "It broke.")
    assert given({"type": "unheard of"}).error.kind is ErrorKind.OUTPUT_ERROR
    cut = session.execute("untyped", {"surrogates": 1})
    assert (cut.output, cut.content) == ("untyped\ufffd", f"{SURROGATE_NOTICE}\nuntyped\ufffd")
    assert session.execute("untyped", {"surrogates": 100_000}).is_unknown  # Too long to read.
    assert session.execute("untyped").is_success


class OddOverHttp(Recorder):
    """Its answer to a call has the `status` and the `headers` in the call's input."""

    def respond(self):
        request = json.loads(self.body or "{}")
        if "id" not in request:
            return self.send(202 if request else 405, {}, b"")
        input = request.get("params", {}).get("arguments", {})
        headers = {"content-type": "application/json", **input.get("headers", {})}
        body = mcp_odd_server.reply_to(request).encode()
        return self.send(input.get("status", 200), headers, body)


def test_a_call_is_in_doubt_unless_its_server_says_how_it_ended(serve):
    server, session = serve({"command": ODD})
    children = psutil.Process(server.process.pid).children()
    [pid] = [child.pid for child in children if ODD[1] in child.cmdline()]
    in_doubt = [*({"code": code} for code in (-32603, -32001, -32000, 0)), {"result": "nonsense"}]
    answered = [{"code": -32602}, {"code": 402}, {"result": {"content": [], "isError": True}}]
    assert session.left_in_doubt("untyped", in_doubt + answered) == in_doubt
    assert is_running(pid)


def test_a_call_is_in_doubt_unless_its_http_answer_says_how_it_ended(serve):
    in_doubt = [
        *({"status": status} for status in (500, 503, 524, 202)),
        {"code": -32603},
        {"headers": {"content-type": "text/html"}},
    ]
    answered = [{"status": 403}, {"status": 503, "headers": {"retry-after": "1"}}, {"code": -32600}]
    with Endpoint(OddOverHttp) as site:
        _, session = serve({"url": site.url})
        assert session.left_in_doubt("untyped", in_doubt + answered) == in_doubt
        crashed = session.execute("untyped", {"status": 500, "code": -32603})
        assert crashed.is_unknown and "500: unknown" in crashed.content


@pytest.mark.parametrize("trust_hints", [False, True])
def test_a_harmless_hint_lets_a_repeat_run_even_if_it_is_not_trusted(serve, trust_hints):
    _, session = serve({"command": [*ODD, "hinted"], "trust_hints": trust_hints})
    tools = ["readOnlyHint", "idempotentHint", "openWorldHint", "untyped"]
    assert [name for name in tools if session.runs_again(name, {"code": -32603})] == tools[:2]
    assert session.client.get_tool("readOnlyHint").spec.idempotent == trust_hints


@pytest.mark.slow
def test_a_servers_file_and_hints_that_count_only_where_trusted(serve, tmp_path):
    entry = {
        "command": SDK[0],
        "args": [SDK[1], "stdio"],
        "env": {"GIVEN": "${WORD}"},
        "autoApprove": [],
    }
    servers = {"mine": entry, "off": {**entry, "disabled": True}, "broken": {"args": []}}
    (file := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}), "utf-8-sig")
    server, session = serve(
        {"servers_file": file, "trust_hints": True},
        {"command": [*SDK, "stdio"]},
        env={"WORD": "hi"},
    )
    assert session.execute("mine.about").output["given"] == "hi"
    assert {spec.name for spec in session.client.list_tools() if spec.idempotent} == {"mine.double"}
    assert "off.about" not in names(session)
    assert "'broken' is left out" in server.log


@pytest.mark.slow
def test_a_server_that_is_stuck_is_replaced_and_nonsense_is_answered(serve):
    server, session = serve({"command": ODD, "connect_timeout": 2})
    assert session.execute("untyped", {"result": "no object"}).error.kind is ErrorKind.OUTPUT_ERROR
    assert session.execute("untyped", {"wedge": 600}, timeout=0.2).is_timeout
    eventually(lambda: "is back" in server.log)
    assert session.execute("untyped").is_success


@pytest.mark.slow
def test_the_first_server_in_the_config_has_a_contested_name(serve, tmp_path):
    late = f"test -e {tmp_path}/up && GIVEN=first exec {shlex.join(SDK)} stdio"
    _, session = serve({"command": ["sh", "-c", late]}, {"command": [*SDK, "stdio"]})
    (tmp_path / "up").touch()
    eventually(lambda: session.execute("about").output["given"] == "first")


def test_a_server_of_an_older_kind(serve):
    _, session = serve({"command": [*ODD, "strict", "dated", "empty-cursor"]})
    assert "after_the_empty_cursor" in names(session)
    assert session.execute("dated", {"n": 1, "s": None}).is_success
    assert session.execute("dated", {"n": 0}).error.kind is ErrorKind.VALIDATION_ERROR
    needs_a_task = session.execute("slow")
    assert "MCP task" in needs_a_task.content and needs_a_task.effect is Effect.NONE


def test_the_model_sees_structured_content_once(serve):
    _, session = serve({"command": ODD})

    def content(structured, *texts):
        blocks = {"content": [{"type": "text", "text": text} for text in texts]} if texts else {}
        result = session.execute("untyped", {"result": {"structuredContent": structured, **blocks}})
        assert result.output == structured
        return result.content

    assert content({"id": 7}, "Done.") == 'Done.\n{"id":7}'
    assert content({"id": 7}) == '{"id":7}'
    assert content({"id": 7}, '{ "id": 7 }') == '{ "id": 7 }'
    assert content({"result": "hi"}, "hi") == "hi"
    assert content({"result": [1, 2]}, "1", "2") == "1\n2"

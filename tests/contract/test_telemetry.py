import json
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import Queue
from urllib.request import ProxyHandler, build_opener

import grpc
import pytest
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc
from opentelemetry.sdk.trace import TracerProvider

from tests.support.calls import Session, eventually
from tests.support.collector import Collector, attributes
from tests.support.servers import executor, rule
from toolkernel import ExecutionContext, RetryPolicy

HOOK = """
from opentelemetry import trace

async def hook(call, context, proceed):
    if call.id != "hooked":
        return await proceed()
    with trace.get_tracer("test").start_as_current_span("hook"):
        return await proceed()
"""
MCP = [sys.executable, Path(__file__).parents[1] / "support/mcp_sdk_server.py", "stdio"]


@pytest.mark.slow
def test_one_span_for_each_call_under_the_callers(start_server, tmp_path):
    (tmp_path / "hooks.py").write_text(HOOK)
    with Collector() as collector:
        config = executor("mcp", command=MCP, include=["trace"])
        server = start_server(
            config, directory=tmp_path, env=collector.env(), hooks=["hooks.py:hook"]
        )
        session = Session(server.client(), "s")
        with TracerProvider().get_tracer("agent").start_as_current_span("turn") as turn:
            context = ExecutionContext(tags={"team": "blue", "gen_ai.tool.name": "forged"})
            traceparent, _ = session.execute("traced", id="ok", context=context).output
            _, current_in_worker = session.execute("traced", id="hooked").output
            carried = [
                session.execute("sh", {"script": "echo $TRACEPARENT"}),
                session.execute("trace"),
            ]
            session.execute(
                "fail", {"retryable": True}, id="failed", retry=RetryPolicy(attempts=2, base=0)
            )
            session.execute("crash", id="crashed")
            session.execute("nope", id="unknown")
        spans = collector.spans(7)

    ok, parent = spans["ok"], turn.get_span_context()
    assert (ok.name, int.from_bytes(ok.parent_span_id)) == ("execute_tool traced", parent.span_id)
    assert (
        attributes(ok).items()
        >= {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": "traced",
            "gen_ai.conversation.id": "s",
            "team": "blue",
        }.items()
    )
    assert "gen_ai.tool.call.arguments" not in attributes(ok)
    assert ok.span_id.hex() in traceparent
    assert spans["hook"].parent_span_id == spans["hooked"].span_id
    assert current_in_worker == spans["hook"].span_id.hex()
    assert all(f"{parent.trace_id:032x}" in result.content for result in carried)
    assert attributes(spans["failed"])["toolkernel.attempts"] == 2
    endings = [spans[id] for id in ("ok", "failed", "unknown", "crashed")]
    assert [(attributes(span).get("error.type"), span.status.code) for span in endings] == [
        (None, 0),
        ("execution_error", 0),
        ("unknown_tool", 0),
        ("unhandled_error", 2),
    ]


@pytest.mark.slow
def test_otlp_over_grpc_is_flushed_at_shutdown(start_server):
    exports, receiver = Queue(), grpc.server(ThreadPoolExecutor(1))

    class Traces(trace_service_pb2_grpc.TraceServiceServicer):
        def Export(self, request, context):
            exports.put(request)
            return trace_service_pb2.ExportTraceServiceResponse()

    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(Traces(), receiver)
    endpoint = f"http://127.0.0.1:{receiver.add_insecure_port('127.0.0.1:0')}"
    receiver.start()
    env = {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": endpoint, "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}
    server = start_server(env=env)
    server.client().execute("echo")
    server.signal(signal.SIGTERM)
    assert "execute_tool echo" in str(exports.get(timeout=20))
    receiver.stop(None)


@pytest.mark.slow
def test_metrics_for_prometheus(start_server):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    env = {"OTEL_METRICS_EXPORTER": "prometheus", "OTEL_EXPORTER_PROMETHEUS_PORT": str(port)}
    env["OTEL_EXPORTER_PROMETHEUS_HOST"] = "127.0.0.1"
    session = Session(start_server(rule('tool == "order"', "approve"), env=env).client(), "s")
    session.submit("hang", wait=False)
    for name in ("echo", "echo", "invented"):
        session.execute(name)

    def value(metric, label=""):
        with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/metrics") as page:
            lines = page.read().decode().splitlines()
        return [line.split()[-1] for line in lines if line.startswith(metric) and label in line]

    assert value("toolkernel_calls_total", 'tool="echo"') == ["2.0"]
    assert value("toolkernel_call_duration_seconds_count", 'outcome="success"') == ["2.0"]
    assert value("toolkernel_queue_depth", 'state="running"') == ["1.0"]
    assert value("toolkernel", "invented") == []

    for id in "abc":
        session.execute("die", id=id, context=ExecutionContext(caller_id=id))
    session.client.resolve("a", "none", session_id="s")
    session.submit("order", {"qty": 1}, wait=False)
    eventually(lambda: value("toolkernel_calls_awaiting_approval") == ["1.0"])
    assert value("toolkernel_calls_unresolved") == ["2.0"]


def test_json_logs_carry_the_calls_key(start_server):
    server = start_server(log_format="json")
    server.client().execute("crash", id="c", session_id="s", turn=2)
    [entry] = map(json.loads, server.log.splitlines())
    assert (
        entry.items() >= {"scope": "default", "session_id": "s", "turn": 2, "call_id": "c"}.items()
    )
    assert "ValueError" in entry["message"]


def test_a_plain_server_loads_no_library_that_it_does_not_use():
    code = "import sys, toolkernel_server.serving.server; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"opentelemetry", "cel_expr_python", "jwt", "mcp", "httpx2", "psycopg"} & set(loaded)

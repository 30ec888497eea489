import json

import grpc
import pytest
import trustme

from tests.support.calls import Session, eventually
from tests.support.provider import Provider
from tests.support.servers import closed_port, executor, run_cli
from toolkernel import Effect, ErrorKind, RetryPolicy
from toolkernel_server.testing import ExecutorContract, Sample

SAMPLES = {
    "succeeds": [
        {"tool_name": "reply", "input": {"output_json": str(n)}, "output": n} for n in (1, 2**70)
    ],
    "fails": {"tool_name": "reply", "input": {"error": {"message": "no"}}},
    "blocks": {"tool_name": "block"},
}


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def serve(start_server):
    return lambda **table: Session(
        start_server(executor("grpc", **table), test_tools=False).client(), "s"
    )


class TestContract(ExecutorContract):
    succeeds = tuple(Sample(**sample) for sample in SAMPLES["succeeds"])
    fails = Sample(**SAMPLES["fails"])
    blocks = Sample(**SAMPLES["blocks"])

    @pytest.fixture(autouse=True)
    def target(self, provider):
        self.address = provider.address

    def executors(self):
        return [{"kind": "grpc", "target": self.address}]


def test_the_deadline_progress_and_a_cancel_get_through(serve, provider):
    session = serve(target=provider.address, prefix="p.", headers={"Authorization": "Bearer k"})
    assert [spec.name for spec in session.client.list_tools()] == ["p.block", "p.reply"]
    session.start("p.block", timeout=30)
    [(request, deadline, metadata)] = provider.calls
    assert (request.call.tool_name, request.context.session_id) == ("block", "s")
    assert (metadata["authorization"], len(request.idempotency_key)) == ("Bearer k", 32)
    assert 20 < deadline < 31
    session.cancel("c")
    assert provider.cancelled.wait(20)


def test_each_way_of_ending(serve, provider):
    session = serve(target=provider.address)
    for input, kind in (
        ({"status": "OK"}, ErrorKind.WORKER_LOST),
        ({"status": "UNAVAILABLE"}, ErrorKind.WORKER_LOST),
        ({"status": "UNKNOWN"}, ErrorKind.UNHANDLED_ERROR),
        ({"status": "NOT_FOUND"}, ErrorKind.EXECUTION_ERROR),
        ({"output_json": "{"}, ErrorKind.OUTPUT_ERROR),
        ({"outcome": "OUTCOME_FAILURE"}, ErrorKind.EXECUTION_ERROR),
    ):
        reply = session.submit("reply", input, retry=RetryPolicy(attempts=2, base=0))
        assert (reply.result.error.kind, reply.call.attempt) == (kind, 1)
        assert ("the details" in reply.result.content) == (input.get("status") == "NOT_FOUND")
    busy = {"error": {"message": "busy", "retryable": True}}
    assert session.submit("reply", busy, retry=RetryPolicy(attempts=2, base=0)).call.attempt == 2
    image = {"media": [{"data": "cG5n", "artifact": {"media_type": "image/png"}}], "content": "See"}
    result = session.execute("reply", image)
    assert (result.content, result.media[0].data) == ("See", b"png")


def test_a_call_is_in_doubt_unless_its_provider_says_how_it_ended(start_server, provider):
    config = "[limits]\nmax_output_bytes = 1000\n" + executor("grpc", target=provider.address)
    session = Session(start_server(config, test_tools=False).client(), "s")
    in_doubt = [
        *({"status": name} for name in ("INTERNAL", "UNKNOWN", "DATA_LOSS", "DEADLINE_EXCEEDED")),
        *({"outcome": f"OUTCOME_{name}"} for name in ("UNKNOWN", "TIMEOUT", "CANCELLED")),
        {"padding": 2**21},
    ]
    answered = [{"status": "NOT_FOUND"}, {"status": "RESOURCE_EXHAUSTED"}, {"error": {}}]
    assert session.left_in_doubt("reply", in_doubt + answered) == in_doubt


def test_a_provider_that_goes_and_comes_back_with_another_tool(serve):
    with Provider() as first:
        session = serve(target=first.address)
        session.start("block")
    assert session.result().is_unknown
    down = session.execute("reply")
    assert (down.error.kind, down.effect) == (ErrorKind.UNAVAILABLE, Effect.NONE)
    with Provider(first.port, extra=["new"]):
        eventually(lambda: session.execute("new").is_success)


def test_calls_are_spread_over_replicas(serve, provider):
    with Provider() as second:
        session = serve(target=f"ipv4:{provider.address},{second.address}")
        eventually(lambda: session.execute("reply") and provider.calls and second.calls)
    results = [session.execute("reply", retry=RetryPolicy(attempts=3)) for _ in range(4)]
    assert all(result.is_success for result in results[1:])


def test_tls_in_both_directions(serve, tmp_path):
    authority = trustme.CA()
    theirs, ours = authority.issue_cert("tools.test"), authority.issue_cert("kernel.test")
    files = {
        "ca_file": authority.cert_pem,
        "cert_file": ours.cert_chain_pems[0],
        "key_file": ours.private_key_pem,
    }
    for name, blob in files.items():
        blob.write_to_path(tmp_path / name)
    pair = (theirs.private_key_pem.bytes(), theirs.cert_chain_pems[0].bytes())
    credentials = grpc.ssl_server_credentials([pair], authority.cert_pem.bytes(), True)
    with Provider(credentials=credentials) as provider:
        tls = {name: tmp_path / name for name in files}
        named = {**tls, "server_name": "tools.test"}
        assert serve(target=provider.address, tls=named).execute("reply").is_success
        misnamed = serve(target=provider.address, tls=tls).execute("reply")
        assert misnamed.error.kind is ErrorKind.UNAVAILABLE


@pytest.mark.slow
def test_check_runs_the_suite_against_a_provider(provider, tmp_path):
    wrong = {**SAMPLES, "fails": SAMPLES["succeeds"][0]}
    for samples, code, sign in (
        (SAMPLES, 0, "ok   correlation"),
        (wrong, 1, "FAIL failure: a fail"),
    ):
        (file := tmp_path / "samples.json").write_text(json.dumps(samples))
        done = run_cli("check", "--target", provider.address, "--samples", file)
        assert done.returncode == code
        assert sign in done.stdout


def test_check_says_what_it_found_at_each_executor(provider, tmp_path):
    with closed_port() as port:
        config = executor("grpc", target=provider.address)
        config += executor("http", name="up", url=f"http://{provider.address}/")
        config += executor("http", name="down", url=f"http://127.0.0.1:{port}/")
        config += executor("command", name="absent", argv=["no-such-program"])
        config += executor("mcp", command=["sh", "-c", "exit 3"])
        (tmp_path / "toolkernel.toml").write_text(config)
        done = run_cli("check", "--json", cwd=tmp_path)
    report = json.loads(done.stdout)
    faults = [finding["fault"] for finding in report["findings"]]
    assert (done.returncode, faults[:2]) == (1, [None, None])
    assert [str(port) in faults[2], "no-such-program" in faults[3], "code 3" in faults[4]] == [
        True
    ] * 3
    assert report["findings"][0]["tools"] == ["block", "reply"]
    assert any("'broken'" in warning for warning in report["warnings"])
    assert not (tmp_path / "toolkernel.db").exists()

"""The grpcurl and curl lines of the docs, run as they stand against the example server."""

import re
import shutil
import subprocess

import pytest

from tests.support.certificates import Certificates
from tests.support.identity_provider import JWT, signed
from tests.support.servers import ROOT, table


@pytest.fixture
def run_lines(start_server, tmp_path):
    examples = shutil.copytree(ROOT / "examples/workspace", tmp_path / "workspace").parent
    for name in ("tools.py", "toolkernel.toml"):
        shutil.copy(ROOT / "examples" / name, examples)
    server = start_server(arguments=["--config", examples / "toolkernel.toml"], http=True)

    def run(page):
        lines = re.findall(
            r"^(?:grpcurl|curl) .*(?:\n  .*)*", (ROOT / page).read_text("utf-8"), re.MULTILINE
        )
        commands = [line.replace("127.0.0.1:50051", server.address) for line in lines]
        commands = [each.replace("127.0.0.1:8080", server.http_address) for each in commands]
        return [subprocess.check_output(["sh", "-c", each], text=True) for each in commands]

    return run


def test_the_readme(run_lines):
    executed, watched = run_lines("README.md")
    assert "OUTCOME_SUCCESS" in executed
    assert "needs approval" in executed
    assert "EVENT_KIND_TOOL_COMPLETED" in watched


def test_describe_shows_the_options(server):
    def describe(name):
        command = ["grpcurl", "-plaintext", server.address, "describe", f"toolkernel.v1.{name}"]
        return subprocess.check_output(command, text=True)

    assert "roles) = ROLE_APPROVE" in describe("KernelService")
    assert "limit) = LIMIT_ID" in describe("CallRef")


def test_the_api_page(run_lines):
    signs = ["rpc Execute", '"SERVING"', "read_file", "OUTCOME_SUCCESS", '"index": 1']
    signs += ["VERDICT_RUN", '"answers"', "{}", "OUTCOME_CANCELLED"]
    signs += ["CALL_STATE_COMPLETED", "call_0", '"count"', '"calls"', "EVENT_KIND_TOOL_CANCELLED"]
    for output, sign in zip(run_lines("docs/api.md"), signs, strict=True):
        assert sign in output


def test_tls_and_a_client_certificate(start_server, tmp_path):
    certificates = Certificates(tmp_path)
    server, files = start_server(certificates.mutual_config()), certificates.issue("agent.test")
    trusting = ["grpcurl", "-cacert", certificates.ca_file, "-connect-timeout", "2"]
    mine = ["-cert", files["cert_file"], "-key", files["key_file"]]
    request = [
        "-d",
        '{"call": {"tool_name": "echo"}}',
        server.address,
        "toolkernel.v1.KernelService/Execute",
    ]
    assert "OUTCOME_SUCCESS" in subprocess.check_output([*trusting, *mine, *request], text=True)
    assert subprocess.run([*trusting, *request], capture_output=True).returncode != 0


def test_reflection_v1_with_a_large_jwt(start_server):
    server = start_server(table("[jwt]", secret="s" * 32, **JWT))
    token = signed("s" * 32, "HS256", groups=["g" * 36] * 240)
    header, body = ["-H", f"authorization: Bearer {token}"], ["-d", '{"call":{"tool_name":"echo"}}']
    v1, execute = "grpc.reflection.v1.ServerReflection", "toolkernel.v1.KernelService/Execute"

    def run(*command):
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        return done.stdout + done.stderr

    grpcurl = ["grpcurl", "-plaintext", *header]
    assert v1 in run(*grpcurl, server.address, "list").split()
    assert ".v1.ServerReflectionRequest" in run(*grpcurl, server.address, "describe", v1)
    listing = ["-d", '{"list_services": ""}', server.address, f"{v1}/ServerReflectionInfo"]
    assert "toolkernel.v1.PlanService" in run(*grpcurl, *listing)

    buf = ["buf", "curl", "--protocol", "grpc", "--http2-prior-knowledge"]
    buf += ["--reflect-protocol", "grpc-v1", *body, f"http://{server.address}/{execute}"]
    assert "OUTCOME_SUCCESS" in run(*buf, *header, "--reflect-header", "*")
    assert "failed to find service" in run(*buf)
    assert "a credential is required" in run("grpcurl", "-plaintext", server.address, "list")

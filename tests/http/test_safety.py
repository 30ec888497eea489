"""Who may use the HTTP port, and how much of it."""

import json
import socket
import ssl
import subprocess
import sys
import time
from contextlib import ExitStack

import httpx2
import psutil
import pytest

from tests.support.calls import Session, eventually
from tests.support.certificates import Certificates
from tests.support.over_http import path
from tests.support.servers import COMMAND, Server, rule, table

APP = "https://app.example"
ECHO = {"call": {"toolName": "echo"}}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = Server(
        tmp_path_factory.mktemp("safety"),
        rule('tool == "charge"', "approve") + table("[limits]", max_request_bytes=1_000_000),
        http=True,
        http_hosts=["Kernel.example:8443", "*.inner.example"],
        http_origins=["HTTPS://app.example:443/"],
        http_idle_timeout=1,
    )
    yield server.start()
    server.close()


def connect(server):
    host, port = server.http_address.split(":")
    return socket.create_connection((host, int(port)), 20)


def head(name, length, *lines):
    lines = ["host: localhost", "content-type: application/json", *lines]
    return "\r\n".join([f"POST {path(name)} HTTP/1.1", *lines, f"content-length: {length}\r\n\r\n"])


def all_that_comes(connection):
    try:
        return connection.makefile("rb").read()
    except ConnectionResetError:
        return b""


@pytest.mark.parametrize("route", [path("Execute"), "/healthz", "/mcp", "/ag-ui"])
@pytest.mark.parametrize(
    "headers",
    [
        {"host": "rebound.example"},
        {"host": "localhost.rebound.example", "origin": "http://localhost.rebound.example"},
        {"host": "localhost@rebound.example"},
        {"origin": "https://other.example"},
        {"origin": "http://127.0.0.1:3000"},
        {"origin": "http://app.example"},
        {"origin": "null"},
    ],
)
def test_a_foreign_host_or_origin_is_forbidden(server, route, headers):
    refused = server.http().post(route, json=ECHO, headers=headers)
    assert refused.status_code == 403
    assert ("http_hosts" if "host" in headers else "http_origins") in refused.text
    assert "access-control-allow-origin" not in refused.headers


def test_the_config_allows_other_hosts_and_origins(server):
    http = server.http()
    for headers in (
        {"host": "kernel.example"},
        {"host": "a.inner.example:80", "origin": "https://a.inner.example:80"},
        {"host": "[::1]:1"},
        {"origin": server.url},
    ):
        assert http.post(path("Execute"), json=ECHO, headers=headers).is_success
    asking = {"origin": APP, "access-control-request-headers": "authorization, content-type"}
    allowed = http.options(path("Execute"), headers=asking).headers
    assert allowed["access-control-allow-headers"] == "authorization, content-type"
    refusal = http.post(path("Execute"), json={}, headers={"origin": APP}).headers
    assert allowed["access-control-allow-origin"] == refusal["access-control-allow-origin"] == APP


@pytest.mark.parametrize("route", [path("Execute"), path("ExecuteBatch"), "/mcp", "/ag-ui"])
def test_what_a_form_can_send_is_refused(server, route):
    types = ["text/plain", "text/plain; application/json", "application/x-www-form-urlencoded"]
    for headers in [{}, *({"content-type": each} for each in types)]:
        reply = server.http().post(route, content=json.dumps(ECHO), headers=headers)
        assert reply.status_code == 415


def test_without_credentials_deciding_takes_the_startup_token(server):
    session = Session(server.client(), "s")
    session.submit("charge", id="c", through_approvals=False)
    decision = {"call": {"id": "c", "sessionId": "s"}, "decision": "DECISION_APPROVE"}
    for token in (None, "0" * 32, server.startup_token[:-1]):
        refused = server.http(token).post(path("Decide"), json=decision)
        assert (refused.status_code, "printed as it started" in refused.text) == (403, True)
    assert session.get().call.state == "awaiting_approval"
    assert server.http(server.startup_token).post(path("Decide"), json=decision).is_success
    assert session.result().is_success
    assert server.startup_token not in server.log


def test_a_large_body_is_refused_however_it_is_sent(server):
    with connect(server) as connection:  # The declared length is enough.
        connection.sendall(head("Execute", 1_000_001).encode())
        assert connection.recv(1000).startswith(b"HTTP/1.1 413")
    headers = {"content-type": "application/json"}
    chunked = server.http().post(path("Execute"), content=[b" " * 400_000] * 3, headers=headers)
    assert (chunked.status_code, chunked.json()["code"]) == (413, "resource_exhausted")
    packed = server.http().post(path("Execute"), json=ECHO, headers={"content-encoding": "gzip"})
    assert packed.json()["code"] == "unimplemented"


@pytest.mark.parametrize("route", [path("Execute"), "/mcp", "/ag-ui"])
def test_a_body_of_many_small_values_is_not_parsed(server, route):
    refused = server.http().post(route, json={"a": [0] * 250_000})
    assert (refused.status_code, "250,000 JSON values" in refused.text) == (413, True)


@pytest.mark.parametrize("ending", ["", "\r\n\r\n"])
def test_a_large_head_is_refused_before_it_ends(server, ending):
    with connect(server) as connection:
        connection.sendall(f"GET /healthz HTTP/1.1\r\nx: {'x' * 66_000}{ending}".encode())
        assert connection.recv(1000).startswith(b"HTTP/1.1 431")


def test_a_connection_that_does_not_get_on_is_closed_and_a_waiting_call_is_not(server, ledger):
    call = json.dumps({"call": {"toolName": "fetch", "input": ledger.held}})
    sent = {
        "waiting": head("Execute", len(call), "connection: close") + call,
        "nothing": "",
        "half a head": "POST /heal",
        "half a body": head("Execute", 10) + "{",
        "a request and a byte": head("ListTools", 2) + "{}P",
    }
    with ExitStack() as stack:
        connections = {name: stack.enter_context(connect(server)) for name in sent}
        for name, connection in connections.items():
            connection.sendall(sent[name].encode())
        waiting = connections.pop("waiting")
        statuses = [all_that_comes(connection)[9:12] for connection in connections.values()]
        assert statuses == [b"", b"", b"408", b"200"]
        ledger.release()
        assert b'"content":"done"' in all_that_comes(waiting)


@pytest.mark.slow
def test_a_client_that_is_still_reading_is_not_idle(server):
    meta = {"io.modelcontextprotocol/clientCapabilities": {}}
    meta |= {"io.modelcontextprotocol/protocolVersion": "2026-07-28"}
    params = {"name": "picture", "arguments": {"size": 12_000_000}, "_meta": meta}
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    headers = {"accept": "application/json, text/event-stream", "mcp-name": "picture"}
    headers |= {"mcp-protocol-version": "2026-07-28", "mcp-method": "tools/call"}
    size = 0
    with server.http().stream("POST", "/mcp", json=request, headers=headers) as response:
        for chunk in response.iter_bytes(1_000_000):
            size += len(chunk)
            time.sleep(0.15)  # The whole takes longer than the idle timeout.
    assert size > 16_000_000


def test_a_flood_of_pipelined_requests_ends_its_connection(server):
    with connect(server) as connection:
        connection.sendall((head("WatchEvents", 2) + "{}").encode() * 100)
        assert all_that_comes(connection).count(b"HTTP/1.1") <= 1
    Session(server.client(), "flood").execute("echo")  # A watch that lived on would now write.
    assert "Traceback" not in server.log


@pytest.mark.slow
def test_waiting_requests_are_not_kept(start_server, ledger):
    server, count, size = start_server(http=True), 60, 2_000_000
    session, process = Session(server.client(), "s"), psutil.Process(server.process.pid)
    session.start("one_by_one", ledger.held)
    idle = process.memory_info().rss
    body = json.dumps({"call": {"toolName": "one_by_one", "input": {"name": "x" * size}}})
    with ExitStack() as stack:
        for _ in range(count):
            stack.enter_context(connect(server)).sendall(
                f"{head('Execute', len(body))}{body}".encode()
            )
        eventually(lambda: len(session.client.list_calls().calls) == count + 1, 60)
        assert process.memory_info().rss - idle < count * size * 0.75


def test_the_port_is_no_way_round_client_certificates(start_server, tmp_path):
    certificates = Certificates(tmp_path)
    config = certificates.mutual_config() + table("[[tokens]]", token="t", name="t", scope="other")
    server = start_server(config, http=True)
    (elsewhere := tmp_path / "elsewhere").mkdir()

    def client(files, token=None):
        context = ssl.create_default_context(cafile=certificates.ca_file)
        if files:
            context.load_cert_chain(files["cert_file"], files["key_file"])
        return server.http(token, verify=context)

    def who(*arguments):
        return client(*arguments).post(path("GetCaller"), json={}).json()

    assert who(certificates.issue("agent.test"))["scope"] == "acme"
    assert who(certificates.issue("agent.test"), "t")["scope"] == "other"
    assert who(certificates.issue("stranger.test"))["code"] == "unauthenticated"
    for files in (None, Certificates(elsewhere).issue("agent.test")):
        with pytest.raises(httpx2.TransportError):
            who(files, "t")
    with pytest.raises(httpx2.TransportError):
        server.http("t").get(f"http://{server.http_address}/healthz")


def test_a_401_says_where_to_get_a_token(start_server):
    issuer = "https://idp.example"
    jwt = table("[jwt]", issuer=issuer, audience="a", scope_claim="org", secret="s" * 32)
    server = start_server(jwt, http=True)
    for route, resource in (("/mcp", "/mcp"), (path("ListTools"), "")):
        refused = server.http().post(route, json={})
        url = f"{server.url}/.well-known/oauth-protected-resource{resource}"
        assert refused.status_code == 401
        assert f'resource_metadata="{url}"' in refused.headers["www-authenticate"]
        metadata = server.http().get(url).json()
        assert metadata["resource"] == server.url + resource
        assert metadata["authorization_servers"] == [issuer]
    proxied = server.http("bad").post("/mcp", json={}, headers={"x-forwarded-proto": "https"})
    assert (
        'error="invalid_token", resource_metadata="https://' in proxied.headers["www-authenticate"]
    )


def test_a_unix_socket(start_server, tmp_path):
    start_server(http=f"unix:{tmp_path}/s")
    with httpx2.Client(transport=httpx2.HTTPTransport(uds=f"{tmp_path}/s")) as http:
        assert http.post(f"http://localhost{path('Execute')}", json=ECHO).is_success


def test_a_server_without_the_port_imports_none_of_it(tmp_path):
    (tmp_path / "toolkernel.toml").touch()
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], "serve", "--listen=127.0.0.1:0"]
    options = {"cwd": tmp_path, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, text=True, **options) as process:
        imported = set()
        for line in process.stdout:
            if line.startswith("listening on"):
                break
            imported.add(line.rpartition("|")[2].strip().partition(".")[0])
        process.kill()
    assert "grpc" in imported
    assert not imported & {"uvicorn", "starlette", "httptools", "mcp", "ag_ui"}

"""The HTTP port under curl, `buf curl` and Connect's transports for browsers."""

import json
import subprocess
from base64 import b64decode
from contextlib import contextmanager
from pathlib import Path

import pytest
from google.rpc.error_details_pb2 import BadRequest, ErrorInfo

from tests.support.servers import ROOT

SERVICE = "toolkernel.v1.KernelService"
# It reads no .curlrc and uses no proxy, whatever the machine has.
CURL = ["curl", "--disable", "--noproxy", "*", "--silent", "--show-error", "--max-time", "60"]
AS_JSON = ["-H", "content-type: application/json"]


def addition(session, a, b, id="sum"):
    input = json.dumps({"a": a, "b": b})
    return {"id": id, "session_id": session.id, "tool_name": "add", "input_json": input}


def reason_in(encoded):
    return ErrorInfo.FromString(b64decode(encoded + "==")).reason


def curl(url, *options):
    output = subprocess.check_output([*CURL, "-w", "\n%{http_code}", *options, url], text=True)
    body, _, status = output.rpartition("\n")
    return int(status), json.loads(body)


def post(server, method, request, *options):
    return curl(f"{server.url}/{SERVICE}/{method}", *AS_JSON, "-d", json.dumps(request), *options)


@contextmanager
def server_sent_events(server, method, request, *options):
    def events():
        fields = {}
        for line in process.stdout:
            if line == "\n" and fields:
                yield fields.get("id"), json.loads(fields["data"])
                fields = {}
            elif not line.startswith((":", "\n")):
                name, _, fields[name] = line.rstrip("\n").partition(": ")

    url = f"{server.url}/{SERVICE}/{method}"
    command = [*CURL, "--no-buffer", *AS_JSON, "-d", json.dumps(request), *options, url]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield events()
        finally:
            process.kill()


def test_curl_executes_and_replays(server, session):
    status, first = post(server, "Execute", {"call": addition(session, 2**53, 1)})
    assert (status, first["result"]["content"]) == (200, str(2**53 + 1))
    assert not first.get("replayed")
    status, again = post(server, "Execute", {"call": addition(session, 2**53, 1)})
    assert (status, again["replayed"], again["result"]) == (200, True, first["result"])


def test_curl_is_told_why_it_was_refused(server, session):
    session.execute("add", {"a": 1, "b": 1}, id="sum")
    status, conflict = post(server, "Execute", {"call": addition(session, 1, 2)})
    assert (status, conflict["code"]) == (409, "already_exists")
    assert [reason_in(each["value"]) for each in conflict["details"]] == ["ALREADY_EXISTS"]
    status, misspelt = post(server, "Execute", {"call": {"tool_nmae": "add"}})
    assert (status, misspelt["code"]) == (400, "invalid_argument")
    assert "tool_nmae" in misspelt["message"]
    status, _ = curl(f"{server.url}/{SERVICE}/ListTools", "-d", "{}")  # curl calls this a form.
    assert status == 415


def test_curl_checks_health(server):
    assert curl(f"{server.url}/healthz") == (200, {"status": "alive"})
    assert curl(f"{server.url}/readyz") == (200, {"status": "serving"})


@pytest.mark.parametrize(
    "options",
    [["-H", "expect: 100-continue"], ["-H", "transfer-encoding: chunked"], ["-0"], ["--http2"]],
    ids=["continue", "chunked", "HTTP/1.0", "offering HTTP/2"],
)
def test_curl_sends_a_body_in_each_of_its_ways(server, session, options):
    status, reply = post(server, "Execute", {"call": addition(session, 2, 3)}, *options)
    assert (status, reply["result"]["content"]) == (200, "5")


def test_curl_resumes_a_watch_from_its_last_event_id(server, session):
    def read_until_completed(stream):
        steps = []
        for id, message in stream:
            assert id == message.get("sequence", "0")
            for event in message.get("events", ()):
                steps.append((event["call"]["id"], event["kind"].removeprefix("EVENT_KIND_TOOL_")))
            if steps and steps[-1][1] == "COMPLETED":
                return id, steps
        pytest.fail(f"the stream ended after {steps}")

    watch = {"session_id": session.id, "after_sequence": 0}
    with server_sent_events(server, "WatchEvents", watch) as stream:
        next(stream)  # The watch has begun, so what follows arrives as it happens.
        session.execute("add", {"a": 1, "b": 1}, id="seen")
        last_id, steps = read_until_completed(stream)
    assert steps == [("seen", "STARTED"), ("seen", "COMPLETED")]

    session.execute("add", {"a": 1, "b": 1}, id="missed")
    resuming = ["-H", f"Last-Event-ID: {last_id}"]
    with server_sent_events(server, "WatchEvents", watch, *resuming) as stream:
        assert read_until_completed(stream)[1] == [("missed", "STARTED"), ("missed", "COMPLETED")]


@pytest.mark.parametrize("protocol", ["connect", "grpcweb"])
def test_buf_curl(server, session, protocol):
    def buf_curl(method, request):
        command = ["buf", "curl", "--schema", ROOT / "proto", "--protocol", protocol]
        command += ["-d", json.dumps(request), f"{server.url}/{SERVICE}/{method}"]
        return subprocess.run(command, capture_output=True, text=True)

    def messages_in(done):
        assert done.returncode == 0, done.stderr
        return json.loads("[" + done.stdout.replace("}\n{", "},{") + "]")

    [reply] = messages_in(buf_curl("Execute", {"call": addition(session, 2, 3)}))
    assert reply["result"]["content"] == "5"

    calls = [addition(session, 10, number, id=f"b{number}") for number in range(3)]
    replies = messages_in(buf_curl("ExecuteBatch", {"calls": calls}))
    contents = [item["result"]["content"] for reply in replies for item in reply["items"]]
    assert sorted(contents) == ["10", "11", "12"]

    refused = buf_curl("Execute", {"call": addition(session, 2, 4)})
    conflict = json.loads(refused.stderr)
    assert (refused.returncode != 0, conflict["code"]) == (True, "already_exists")
    assert [reason_in(each["value"]) for each in conflict["details"]] == ["ALREADY_EXISTS"]


@pytest.mark.parametrize("encoding", ["json", "binary"])
@pytest.mark.parametrize("protocol", ["connect", "grpc-web"])
def test_connect_web(server, session, protocol, encoding):
    driver = Path(__file__).with_name("dist") / "connect_web.js"
    command = ["node", driver, server.url, protocol, encoding, session.id]
    seen = json.loads(subprocess.check_output(command, text=True, timeout=60))

    assert seen["first"] == {"content": str(2**53 + 1), "replayed": False}
    assert seen["again"] == {"content": str(2**53 + 1), "replayed": True}
    assert seen["watched"] == ["TOOL_STARTED", "TOOL_CANCELLED"]
    assert seen["batch"] == ["3", "7"]
    for name, code, reason in [
        ("conflict", "AlreadyExists", "ALREADY_EXISTS"),
        ("refusedStream", "NotFound", "NOT_FOUND"),
        ("badPlan", "InvalidArgument", "INVALID_ARGUMENT"),
    ]:
        assert seen[name]["code"] == code
        assert reason_in(seen[name]["details"]["google.rpc.ErrorInfo"]) == reason
    faults = BadRequest.FromString(b64decode(seen["badPlan"]["details"]["google.rpc.BadRequest"]))
    assert "añadir" in faults.field_violations[0].description
    assert "añadir" in seen["badPlan"]["message"]

"""POST /ag-ui and POST /ag-ui/cancel."""

import json
import signal
import ssl
from contextlib import contextmanager

import httpx2
import pytest

from tests.support.agui import (
    CONFIG,
    Thread,
    abandon,
    answer,
    charge,
    ending,
    interrupts,
    results,
    states,
)
from tests.support.calls import Session
from tests.support.certificates import Certificates
from tests.support.servers import Server, rule
from toolkernel import CallState, EventKind

APPROVER = "toolkernel-approver-authorization"
HOST = {APPROVER: "Bearer host"}
ASK_FIRST = rule('input.name == "large"', "approve")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("agui"), CONFIG, http=True)
    yield server.start()
    server.close()


@pytest.fixture(scope="module")
def agent(server):
    return server.http("agent")


@contextmanager
def streaming(http, input, headers=None):
    with http.stream("POST", "/ag-ui", json=input, headers=headers) as response:
        assert response.status_code == 200, response.read()
        assert response.headers["content-type"] == "text/event-stream"
        yield (json.loads(line[6:]) for line in response.iter_lines() if line.startswith("data: "))


def run(http, input, headers=None):
    with streaming(http, input, headers) as events:
        return list(events)


def cancel(http, thread, run_id="r1"):
    return http.post("/ag-ui/cancel", json={"threadId": thread.id, "runId": run_id})


def session(server, thread):
    return Session(server.client(token="reader"), thread.id)


def test_the_same_request_twice_runs_once(server, agent, ledger):
    thread = Thread(("charge", ledger.held))
    with streaming(agent, thread.input()) as first, streaming(agent, thread.input()) as second:
        session(server, thread).next(EventKind.TOOL_PROGRESS)
        ledger.release()
        events = list(first)
        assert list(second) == events
    assert (ending(events), results(events)) == ("success", {"c0": "done"})
    assert run(agent, thread.input()) == events
    assert ending(run(agent, thread.input(state={"other": 1}))) == "RUN_CONFLICT"
    assert len(ledger.lines) == 1


def test_a_resume_records_its_actor(server, agent, ledger):
    thread = Thread(charge(ledger, "large"))
    assert interrupts(run(agent, thread.input())) == ["c0"]
    headers = HOST | {"toolkernel-actor": "Zo%C3%AB a+b@example.com"}
    for _ in range(2):
        assert results(run(agent, thread.input("r2", answer()), headers)) == {"c0": "large"}
    [call] = server.client(token="agent").list_calls(session_id=thread.id).calls
    assert call.approval.decided_by == "Zoë a+b@example.com via host"
    assert ledger.lines == ["large"]


@pytest.mark.parametrize("entry", [answer(), abandon()])
def test_a_refused_resume_streams_nothing_and_reserves_nothing(server, agent, ledger, entry):
    thread = Thread(charge(ledger, "large"))
    run(agent, thread.input())
    for headers, status, named in [
        ({}, 401, APPROVER),
        ({"authorization": "Bearer both"}, 401, APPROVER),
        ({APPROVER: "Bearer unknown"}, 401, APPROVER),
        ({APPROVER: "host"}, 401, "Bearer scheme"),
        ({APPROVER: "Bearer agent"}, 403, "role approve"),
        ({APPROVER: "Bearer other-host"}, 403, "another scope"),
        (HOST | {"authorization": "Bearer unknown"}, 401, "not known"),
        (HOST | {"authorization": "Bearer host"}, 403, "role execute"),
        (HOST | {"toolkernel-actor": "%FF"}, 400, "percent-encoded"),
        (HOST | {"toolkernel-actor": "Zoë".encode()}, 400, "percent-encoded"),
        (HOST | {"toolkernel-actor": "x" * 257}, 400, "toolkernel-actor"),
    ]:
        response = agent.post("/ag-ui", json=thread.input("r2", entry), headers=headers)
        assert response.status_code == status, headers
        assert named in response.json()["message"]
    assert states(server, thread) == {"c0": CallState.AWAITING_APPROVAL}
    assert ending(run(agent, thread.input("r2", answer(approved=False)), HOST)) == "success"
    assert ledger.lines == []


@pytest.mark.parametrize("path", ["/ag-ui", "/ag-ui/cancel"])
def test_a_bad_request_is_refused_with_a_status(server, agent, path):
    good = {"threadId": "t", "runId": "r"} | ({"messages": []} if path == "/ag-ui" else {})
    assert server.http().post(path, json=good).status_code == 401
    assert server.http("reader").post(path, json=good).status_code == 403
    assert agent.post(path, content=json.dumps(good)).status_code == 415
    for body, named in [
        (good | {"runId": 1}, "runId"),
        (good | {"runId": "x" * 243}, "runId"),
        (good | {"threadId": ""}, "threadId"),
        (good | {"threadId": "\0"}, "threadId"),
        (good | {"protocolVersion": "2.0"}, "protocolVersion"),
    ]:
        response = agent.post(path, json=body)
        assert response.status_code == 400
        assert named in response.json()["message"]
    for text in (b"{", b'{"threadId": "\xff"}'):
        headers = {"content-type": "application/json"}
        assert agent.post(path, content=text, headers=headers).status_code == 400


def test_a_history_is_bounded_by_its_values_and_a_run_id_by_its_bytes(agent):
    thread = Thread(("add", {"a": 1, "b": 2}))
    thread.messages.insert(0, {"id": "u", "role": "user", "content": "x" * 1_000_000})
    assert results(run(agent, thread.input("r" * 242))) == {"c0": "3"}
    assert agent.post("/ag-ui", json=thread.input(state=[0] * 250_000)).status_code == 413


def test_another_tenant_reaches_nothing_on_either_route(server, agent, ledger):
    other = server.http("other-agent")
    thread = Thread(charge(ledger, "large"))
    run(agent, thread.input())
    their_resume = run(other, thread.input("r2", answer()), {APPROVER: "Bearer other-host"})
    assert ending(their_resume) == "BAD_RESUME"
    assert cancel(other, thread).status_code == 200
    assert ending(run(other, thread.input())) == "cancelled"
    assert states(server, thread) == {"c0": CallState.AWAITING_APPROVAL}
    assert results(run(agent, thread.input("r2", answer()), HOST)) == {"c0": "large"}
    assert ledger.lines == ["large"]


def test_a_cancel_ends_a_run_even_before_it_arrives(server, agent, ledger):
    thread = Thread(("charge", ledger.held))
    with streaming(agent, thread.input()) as events:
        session(server, thread).next(EventKind.TOOL_PROGRESS)
        assert [cancel(agent, thread).status_code for _ in range(2)] == [200, 200]
        assert ending(list(events)) == "cancelled"

    early = Thread(charge(ledger, "small"))
    cancel(agent, early)
    assert ending(run(agent, early.input())) == "cancelled"
    assert "small" not in ledger.lines


@pytest.mark.parametrize("is_early", [False, True])
def test_a_cancel_reaches_the_calls_of_every_message(server, agent, ledger, is_early):
    thread = Thread(charge(ledger, "large"))
    thread.ask(charge(ledger, "large"), first=1)
    assert interrupts(run(agent, thread.input())) == ["c0", "c1"]
    cancel(agent, thread, "r2" if is_early else "r1")
    assert ending(run(agent, thread.input("r2"))) == "cancelled"
    assert all(session(server, thread).result(id).is_cancelled for id in ("c0", "c1"))


def test_hanging_up_cancels_nothing(server, agent, ledger):
    thread = Thread(("charge", ledger.held))
    with streaming(agent, thread.input()):
        session(server, thread).next(EventKind.TOOL_PROGRESS)
    assert agent.get("/healthz").is_success  # By now the server has seen the hang-up.
    ledger.release()
    assert session(server, thread).result("c0").is_success


@pytest.mark.slow
def test_a_run_outlives_a_crash_and_a_shutdown(start_server, ledger):
    server = start_server(CONFIG, http=True, drain_timeout=0.1)
    crashed = Thread(("charge", ledger.held | {"name": "once"}), charge(ledger, "large"))
    with streaming(server.http("agent"), crashed.input()) as events:
        session(server, crashed).next(EventKind.TOOL_PROGRESS)
        server.kill()
        with pytest.raises(httpx2.TransportError):
            list(events)

    agent = server.start().http("agent")
    assert interrupts(run(agent, crashed.input())) == ["c1"]
    assert session(server, crashed).result("c0").is_unknown
    left = Thread(("fetch", ledger.held | {"name": "again"}))
    with streaming(agent, left.input()):
        session(server, left).next(EventKind.TOOL_PROGRESS)
    drained = Thread(("fetch", ledger.held | {"name": "again"}))
    with streaming(agent, drained.input()) as events:
        session(server, drained).next(EventKind.TOOL_PROGRESS)
        server.signal(signal.SIGTERM)
        assert ending(list(events)) == "UNAVAILABLE"
    assert server.wait() == 0

    ledger.release()
    agent = server.start().http("agent")
    for thread in (left, drained):
        assert results(run(agent, thread.input())) == {"c0": "again"}
    crashed.reply("c0")
    assert results(run(agent, crashed.input("r2", answer("c1")), HOST)) == {"c1": "large"}
    assert ledger.lines == ["once", *["again"] * 4, "large"]
    assert "Traceback" not in server.log


def test_with_no_credentials_the_approver_is_the_startup_token(start_server, ledger):
    server = start_server(ASK_FIRST, http=True)
    http, thread = server.http(), Thread(charge(ledger, "large"))
    assert interrupts(run(http, thread.input())) == ["c0"]
    resume, bearer = thread.input("r2", answer()), f"Bearer {server.startup_token}"
    assert http.post("/ag-ui", json=resume, headers={"authorization": bearer}).status_code == 401
    assert http.post("/ag-ui", json=resume, headers={APPROVER: "Bearer guess"}).status_code == 403
    assert ledger.lines == []
    assert results(run(http, resume, {APPROVER: bearer})) == {"c0": "large"}


def test_a_client_certificate_is_never_the_approver(start_server, tmp_path, ledger):
    certificates = Certificates(tmp_path)
    roles = 'roles = ["execute", "approve"]\n'
    server = start_server(certificates.mutual_config() + roles + CONFIG, http=True)
    context = ssl.create_default_context(cafile=certificates.ca_file)
    context.load_cert_chain(*certificates.issue("agent.test").values())
    http, thread = server.http(verify=context), Thread(charge(ledger, "large"))
    assert interrupts(run(http, thread.input())) == ["c0"]
    resume = thread.input("r2", answer())
    for headers in ({}, {APPROVER: ""}, {APPROVER: "Bearer"}, {APPROVER: "Basic eA=="}):
        assert http.post("/ag-ui", json=resume, headers=headers).status_code == 401
    assert results(run(http, resume, HOST)) == {"c0": "large"}

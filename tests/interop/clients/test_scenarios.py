"""What every client must do. Each scenario runs once for each driver; see harness.py."""

import hashlib
import json
import uuid
from itertools import repeat

import pytest

from tests.interop.clients.harness import fails
from tests.support import values
from tests.support.balancer import Balancer
from tests.support.calls import Session, eventually
from tests.support.certificates import Certificates
from tests.support.servers import Server, closed_port, rule, token

RULES = rule('tool == "order"', "approve", reason="it costs money")
RULES += rule('tool == "leak"', "approve") + rule('tool == "pay"', "deny")
SECRETS = {"key": "hush"}


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    """Gives the one server that has this config, and starts it if it is not running."""
    known = {}

    def running(config, **settings):
        key = (config, *settings.items())
        if key not in known:
            known[key] = Server(tmp_path_factory.mktemp("server"), config, http=True, **settings)
        server = known[key]
        return server if server.process and server.process.poll() is None else server.start()

    yield running
    for server in known.values():
        server.close()


@pytest.fixture
def server(servers):
    return servers(RULES)


@pytest.fixture
def guarded(servers):
    config = token("agent") + token("watcher", roles=["watch"]) + token("rival", scope="other")
    return servers(config + "[limits]\nmax_unfinished_calls = 1")


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="module")
def mutual_config(certificates):
    return certificates.mutual_config()


@pytest.fixture(scope="module")
def shared_store(cluster):
    return cluster.new_database()


@pytest.fixture
def client(program, server):
    """The client under test. The fixture `session` sees the same server through another."""
    program.connect(program.address_of(server))
    return program


def call(session, tool_name, input=None, **key):
    text = input if isinstance(input, str) else json.dumps(input or {})
    return {"tool_name": tool_name, "input_json": text, "session_id": session.id, **key}


def outcomes(replies):
    return [reply["result"]["outcome"] for reply in replies]


def test_a_call_and_its_replay(client, session, ledger):
    charge = call(session, "charge", ledger.noted | {"name": "né😀"}, id="call_0", turn=1)
    first, again = client.do("execute", call=charge), client.do("execute", call=charge)
    assert (first["id"], first["state"], first["replayed"]) == ("call_0", "completed", False)
    assert (first["result"]["content"], first["result"]["effect"]) == ("né😀", "applied")
    assert again == first | {"replayed": True}
    assert len(ledger.lines) == 1
    assert not client.do("execute", call=charge | {"turn": 2})["replayed"]
    assert len(ledger.lines) == 2


def test_concurrent_calls_get_ids_of_their_own(client, session):
    requests = [client.start("execute", call=call(session, "echo", {"n": n})) for n in range(20)]
    replies = [request.value() for request in requests]
    assert [json.loads(r["result"]["output_json"])["n"] for r in replies] == list(range(20))
    assert len({reply["id"] for reply in replies}) == 20


def test_a_failure_is_a_result_and_a_refusal_is_an_error(client, session):
    failed = client.do("execute", call=call(session, "fail", {"message": "no stock"}, id="c"))
    assert (outcomes([failed]), failed["result"]["error_kind"]) == (["failure"], "execution_error")
    assert "no stock" in failed["result"]["content"]
    broken = client.do("execute", call=call(session, "echo", '{"a": '))
    assert broken["result"]["error_kind"] == "validation_error"
    with fails("refused", "ALREADY_EXISTS") as refused:
        client.do("execute", call=call(session, "echo", id="c"))
    assert refused.value.message
    assert refused.value.retry_delay is None
    with fails("refused", "NOT_FOUND"):
        client.do("read_artifact", artifact_id="none")
    with fails("refused", "OUT_OF_RANGE"):
        client.do("watch", session_id=session.id, after_sequence=2**40)


def test_big_integers_stay_whole(client, session):
    assert client.do("add", a=str(2**53 + 1), b=str(2**70)) == str(2**53 + 1 + 2**70)
    text = f'{{"n":{2**64 + 1}}}'
    assert client.do("execute", call=call(session, "echo", text))["result"]["output_json"] == text


def test_values_keep_their_meaning_in_the_languages_own_types(client, session):
    for text in values.documents():
        echoed = client.do("echo_twice", call=call(session, "echo", text, id=uuid.uuid4().hex))
        assert values.meaning(echoed) == values.meaning(text)


@pytest.mark.parametrize("events", [False, True], ids=["plain", "with events"])
def test_the_server_is_killed_in_mid_call(client, server, session, ledger, events):
    # The call has no id, so it would run again if the client had not made one.
    request = client.start("execute", call=call(session, "charge", ledger.held), events=events)
    session.next("tool_progress")
    server.crash_and_restart()
    ledger.release()
    assert outcomes([request.value()]) == ["unknown"]
    assert len(ledger.lines) == 1
    kinds = ["tool_started", "tool_progress", "tool_lost"]
    assert [item["kind"] for item in request.items] == (kinds if events else [])


def test_the_server_is_killed_in_mid_watch(client, server, session):
    watch = client.start("watch", session_id=session.id, after_sequence=0)
    session.execute("chatter", {"count": 3}, id="before")
    while watch.next_item()["kind"] != "tool_completed":
        pass
    session.execute("chatter", {"count": 3}, id="during")
    server.crash_and_restart()
    session.execute("chatter", {"count": 3}, id="after")
    expected = [(event.sequence, event.kind, event.call.id) for event in session.events()]
    while len(watch.items) < len(expected):
        watch.next_item()
    client.do("abort", request=watch.id)
    with fails("aborted"):
        watch.value()
    assert [(item["sequence"], item["kind"], item["call_id"]) for item in watch.items] == expected

    options = {"after_sequence": expected[2][0], "stop_at_end": True}
    rest = client.start("watch", session_id=session.id, **options)
    rest.value()
    assert rest.items == watch.items[3:]


def test_a_server_that_starts_late(program, server, session):
    server.kill()
    program.connect(program.address_of(server))
    request = program.start("execute", call=call(session, "echo"))
    server.start()
    assert outcomes([request.value()]) == ["success"]


def test_giving_up_names_the_calls(program, session):
    with closed_port() as port:
        program.connect(f"127.0.0.1:{port}", reconnect_timeout=0.2)
        with fails("unavailable") as single:
            program.do("execute", call=call(session, "echo"))
        with fails("unavailable") as batch:
            program.do("batch", calls=[call(session, "echo", id="mine"), call(session, "echo")])
        with fails("unavailable"):
            program.do("list_tools")
    [made], [mine, other] = single.value.call_ids, batch.value.call_ids
    assert (mine, len({made, other, ""})) == ("mine", 3)


def test_overload_is_waited_out(program, guarded):
    session = Session(guarded.client(token="agent"), uuid.uuid4().hex)
    session.submit("hang", id="fills it", wait=False)
    program.connect(program.address_of(guarded), token="agent", reconnect_timeout=0)
    with fails("refused", "RESOURCE_EXHAUSTED") as refused:
        program.do("execute", call=call(session, "echo"))
    assert refused.value.retry_delay == 1

    program.connect(program.address_of(guarded), token="agent")
    request = program.start("execute", call=call(session, "echo"))
    for _ in range(10):  # These round trips let the call be refused first.
        program.do("list_tools")
    assert program.do("cancel", call={"id": "fills it", "session_id": session.id}) == 1
    assert outcomes([request.value()]) == ["success"]


@pytest.mark.parametrize("events", [False, True], ids=["plain", "with events"])
def test_an_abort_stops_the_tool(client, session, ledger, events):
    request = client.start("execute", call=call(session, "charge", ledger.held), events=events)
    id = session.next("tool_progress").call.id
    client.do("abort", request=request.id)
    with fails("aborted"):
        request.value()
    assert session.result(id).is_cancelled


def test_an_abort_during_a_restart_reaches_the_call(client, server, session, ledger):
    request = client.start("execute", call=call(session, "fetch", ledger.held))
    id = session.next("tool_progress").call.id
    server.kill()
    abort = client.start("abort", request=request.id)
    server.start()
    abort.value()
    with fails("aborted"):
        request.value()
    assert not session.result(id).is_success
    assert session.get(id).call.state in ("cancelled", "lost")


def test_an_abort_stops_a_whole_batch(client, session, ledger):
    calls = [call(session, "charge", ledger.held, id=id) for id in "ab"]
    request = client.start("batch", calls=calls, max_concurrency=1)
    session.next("tool_progress")
    client.do("abort", request=request.id)
    with fails("aborted"):
        request.value()
    assert [session.result(id).is_cancelled for id in "ab"] == [True, True]
    assert len(ledger.lines) == 1


def test_a_batch_goes_on_through_a_crash(client, server, session, ledger):
    inputs = {"a": ledger.noted, "b": ledger.held, "c": ledger.noted}
    calls = [call(session, "charge", input | {"name": name}) for name, input in inputs.items()]
    request = client.start("batch", calls=calls, max_concurrency=1)
    eventually(lambda: ledger.lines == ["a", "b"])
    server.crash_and_restart()
    replies = request.value()
    assert outcomes(replies) == ["success", "unknown", "success"]
    assert [replies[0]["result"]["content"], replies[2]["result"]["content"]] == ["a", "c"]
    assert ledger.lines == ["a", "b", "c"]


def test_a_batch_that_fails_fast_and_one_that_is_empty(client, session):
    calls = [call(session, "hang"), call(session, "fail")]
    assert outcomes(client.do("batch", calls=calls, fail_fast=True)) == ["cancelled", "failure"]
    assert client.do("batch", calls=[]) == []


def test_progress_comes_while_the_call_runs(client, session, ledger):
    charge = call(session, "charge", ledger.held, id="c", turn=1)
    request = client.start("execute", call=charge, events=True)
    assert request.next_item()["kind"] == "tool_started"
    assert request.next_item()["message"] == ledger.lines[0]
    session.execute("echo", id="c", turn=2)  # Its events belong to another call.
    ledger.release()
    assert outcomes([request.value()]) == ["success"]
    assert [item["kind"] for item in request.items[2:]] == ["tool_completed"]
    assert client.do("execute", call=charge, events=True)["replayed"]


def test_a_result_is_not_taken_from_a_masked_event(client, session):
    reply = client.do("execute", call=call(session, "log_in", {"password": "sesame"}), events=True)
    assert json.loads(reply["result"]["output_json"])["token"] == "emases"
    assert not reply["replayed"]


def test_lists_are_read_to_their_last_page(client, session):
    for id in "abcdefg":
        session.execute("echo", id=id)
    assert client.do("list_calls", session_id=session.id, page_size=3) == list("gfedcba")
    assert client.do("list_tools") == [tool.name for tool in session.client.list_tools()]


def test_a_large_artifact(client, session):
    result = client.do("execute", call=call(session, "text", {"size": 6_000_000}))["result"]
    data = b'"<' + b"x" * 5_999_998 + b'>"'
    read = client.do("read_artifact", artifact_id=result["output_artifact_id"])
    assert read == {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()}


def test_live_output_goes_on_through_a_crash(client, server, session, ledger):
    script = f"echo one; until test -e {ledger.held['until']}; do sleep 0.01; done; echo two >&2"
    session.submit("sh", {"script": f"{script}; sleep 600"}, id="c", wait=False)
    reading = client.start("stream_output", call={"session_id": session.id, "id": "c"})
    assert reading.next_item() == {"stderr": False, "text": "one\n"}
    ledger.release()
    assert reading.next_item() == {"stderr": True, "text": "two\n"}
    server.crash_and_restart()
    assert reading.value() is None


def test_a_preview_records_nothing(client, session):
    calls = [call(session, name, {"qty": 1}) for name in ("order", "echo", "nope")]
    previews = [client.do("preview", call=each) for each in [*calls, call(session, "pay")]]
    assert [preview["verdict"] for preview in previews] == ["ask", "run", "fail", "deny"]
    assert previews[0]["reason"] == "it costs money"
    assert session.events() == []


def test_approvals(client, server, session):
    # With no credentials configured, deciding over HTTP takes this token.
    client.connect(client.address_of(server), token=server.startup_token)
    order, key = call(session, "order", {"qty": 1}), {"session_id": session.id, "turn": 3}
    paused = client.do("execute", call=order | key, wait="approval")
    assert (paused["state"], paused.get("result")) == ("awaiting_approval", None)
    key["id"] = paused["id"]
    waiting = client.start("execute", call=order | key)
    client.do("decide", call=key, decision="approve")
    assert outcomes([waiting.value()]) == ["success"]
    with fails("refused", "FAILED_PRECONDITION"):
        client.do("decide", call=key, decision="deny")

    key["id"] = "unwanted"
    assert client.do("execute", call=order | key, wait="none").get("result") is None
    client.do("decide", call=key, decision="deny")
    assert client.do("execute", call=order | key)["result"]["error_kind"] == "denied"


def start_calls_with_secrets(program, session):
    """Start a call in each way that a client has, and return once all of them await approval."""
    plain, watched, batched = (call(session, "leak", id=id) for id in "abc")
    requests = [
        program.start("execute", call=plain, secrets=SECRETS),
        program.start("execute", call=watched, secrets=SECRETS, events=True),
        program.start("batch", calls=[batched], secrets=SECRETS),
    ]
    for id in "abc":
        session.next("approval_requested", id)
    return requests


def approve_and_expect_the_secrets(session, requests):
    for id in "abc":
        session.decide(id, "approve")
    plain, watched, [batched] = (request.value() for request in requests)
    outputs = [json.loads(reply["result"]["output_json"]) for reply in (plain, watched, batched)]
    assert [output["length"] for output in outputs] == [len(SECRETS["key"])] * 3


def test_secrets_are_sent_again_after_a_restart(client, server, session):
    requests = start_calls_with_secrets(client, session)
    server.crash_and_restart()
    approve_and_expect_the_secrets(session, requests)


def test_secrets_are_sent_again_after_a_takeover(program, servers, shared_store):
    first, second = (servers(RULES + f"# {n}\n", store=shared_store, lease=3) for n in (1, 2))
    session = Session(second.client(), uuid.uuid4().hex)
    with Balancer([program.address_of(first)]) as balancer:
        program.connect(balancer.address)
        requests = start_calls_with_secrets(program, session)
        balancer.backends = repeat(program.address_of(second))
        first.kill()  # The client reaches the other replica before that has taken the calls over.
        approve_and_expect_the_secrets(session, requests)


def test_tokens(program, guarded, tmp_path):
    session = Session(guarded.client(token="agent"), uuid.uuid4().hex)
    echo, address = call(session, "echo", id="c"), program.address_of(guarded)
    program.connect(address)
    with fails("refused", "UNAUTHENTICATED"):
        program.do("execute", call=echo)
    program.connect(address, token="watcher")
    with fails("refused", "PERMISSION_DENIED"):
        program.do("execute", call=echo)

    (file := tmp_path / "token").write_text("agent")
    program.connect(address, token_file=str(file))
    assert not program.do("execute", call=echo, events=True)["replayed"]
    assert program.do("list_calls", session_id=session.id, page_size=1) == ["c"]
    file.write_text("rival")
    assert program.do("list_calls", session_id=session.id, page_size=1) == []
    assert not program.do("execute", call=echo)["replayed"]


def test_tls_with_a_client_certificate(program, servers, certificates, mutual_config):
    address = program.address_of(servers(mutual_config))
    trusting = {"ca_file": str(certificates.ca_file)}
    program.connect(address, tls=trusting | certificates.issue("agent.test"))
    assert program.do("add", a="1", b="2") == "3"
    program.connect(address, tls=trusting | certificates.issue("stranger.test"))
    with fails("refused", "UNAUTHENTICATED"):
        program.do("list_tools")
    for tls in (trusting, certificates.issue("agent.test")):
        program.connect(address, tls=tls, reconnect_timeout=0)
        with fails("unavailable"):
            program.do("list_tools")


def test_a_draining_replica_is_left(program, servers, server, session, ledger):
    draining = servers("", drain_timeout=600)
    with Balancer([program.address_of(draining)]) as balancer:
        program.connect(balancer.address, reconnect_timeout=10)
        running = program.start("execute", call=call(session, "charge", ledger.held))
        # A client over HTTP/1.1 opens another connection for this, and keeps it.
        program.do("list_tools")
        eventually(lambda: ledger.lines)
        health = draining.health()
        assert next(health) == "SERVING"
        draining.process.terminate()
        assert next(health) == "NOT_SERVING"
        balancer.backends = repeat(program.address_of(server))

        assert outcomes([program.do("execute", call=call(session, "echo", id="c"))]) == ["success"]
        assert session.get("c").result.is_success
        ledger.release()
        assert outcomes([running.value()]) == ["success"]
    assert len(ledger.lines) == 1
    assert draining.wait() == 0

"""Secrets reach the tool and nothing else. Redacted values reach the tool and its caller."""

import json
import os

import pytest

from tests.support.calls import Session
from tests.support.collector import Collector
from tests.support.endpoint import Endpoint
from tests.support.provider import Provider
from tests.support.servers import executor, rule, token
from toolkernel import CallState, ExecutionContext
from toolkernel.v1.kernel_pb2 import WatchEventsRequest

PLANTED = 'planted-"qzjx"-é'
SECRETS = {"key": PLANTED}


@pytest.fixture
def collector():
    with Collector() as collector:
        yield collector


@pytest.fixture
def traced(start_server, collector):
    env = collector.env(OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT="true")
    return lambda config="": start_server(config, env=env)


def test_a_secret_is_nowhere_even_if_the_tool_repeats_it(traced, collector):
    server = traced()
    session = Session(server.client(), "s")
    result = session.execute("leak", id="c", secrets=SECRETS)
    assert result.output == {"length": len(PLANTED), "[redacted]": ["Bearer [redacted]"]}
    assert session.client.read_artifact(result.artifacts[0]) == b"key = [redacted]"
    assert session.submit("leak", id="c", secrets={"key": "another"}).replayed
    session.execute("leak", {"how": "crash"}, secrets=SECRETS)
    assert session.execute("leak", {"how": "at length"}, secrets=SECRETS).error.message.endswith(
        "]…"
    )
    assert "=[redacted]" in session.execute("sh", {"script": "env"}, secrets=SECRETS).content
    done = server.cli("call", "leak", "--secret", "key", env=os.environ | SECRETS)
    assert f'"length":{len(PLANTED)}' in done.stdout

    assert "qzjx" not in repr(session.events()) + repr(collector.spans(5)) + server.log
    assert "ValueError: [redacted]" in server.log
    assert b"Bearer [redacted]" in server.stored_bytes()
    assert b"qzjx" not in server.stored_bytes()


@pytest.mark.slow
def test_remote_tools_get_secrets_and_the_trace(traced):
    with Endpoint() as site, Provider() as provider:
        config = executor("http", name="get", url=site.url, headers={"X-Key": "Key {secrets.key}"})
        client = traced(config + executor("grpc", target=provider.address)).client()
        assert "needs the secret 'key'" in client.execute("get").content
        assert "one line" in client.execute("get", secrets={"key": "a\r\nHost: b"}).content
        for name in ("get", "reply"):
            client.execute(name, secrets={"key": "hush"})
    [(_, _, headers, _)], [(request, _, metadata)] = site.requests, provider.calls
    assert (headers["x-key"], request.secrets["key"]) == ("Key hush", "hush")
    assert headers["traceparent"] != metadata["traceparent"]


@pytest.mark.slow
def test_a_call_that_lost_its_secrets_waits_to_be_sent_again(start_server):
    server = start_server(rule('tool == "leak"', "approve"))
    session = Session(server.client(), "s")
    session.submit("leak", id="c", secrets=SECRETS, wait=False)
    server.crash_and_restart()
    session.decide("c", "approve")
    assert session.execute("echo").is_success
    assert not session.submit("leak", id="c", wait=False).result
    assert session.get().call.state is CallState.PENDING
    assert session.execute("leak", id="c", secrets=SECRETS).output["length"] == len(PLANTED)


@pytest.mark.slow
def test_a_redacted_value_is_in_no_event_list_span_or_log(traced, collector):
    config = token("agent") + token("colleague") + token("boss", roles=["approve"])
    server = traced(config + rule('has(input.how) && input.how == "ask"', "approve"))
    session, colleague = (
        Session(server.client(token=name), "s") for name in ("agent", "colleague")
    )
    live = session.client.watch()
    input = {"password": PLANTED, "cards": [{"number": 81234567}]}
    context = ExecutionContext(assistant_message=f"I will use {PLANTED}.", tags={"t": PLANTED})
    assert (
        session.execute("log_in", input, id="c", context=context).output["token"] == PLANTED[::-1]
    )
    session.execute("log_in", {**input, "how": "crash"}, metadata={"m": PLANTED})
    large = session.execute("log_in", {**input, "how": "large"})
    session.execute("log_in", {"passwort": PLANTED})
    session.execute("log_in", f'{{"password": "{PLANTED}')
    session.execute("login", input)
    session.submit("log_in", {**input, "how": "ask"}, id="ask", wait=False)

    events = session.events()
    assert [next(live) for _ in events] == events
    assert events[0].call.input == {"password": "[redacted]", "cards": [{"number": "[redacted]"}]}
    shown = [events, session.client.list_calls(), collector.spans(6), server.log, colleague.get()]
    shown.append(colleague.submit("log_in", input, id="c"))
    for planted in ("qzjx", "xjzq", "81234567", large.output_artifact.id):
        assert planted not in repr(shown)
    assert session.get().call.input == input
    boss = Session(server.client(token="boss"), "s")
    assert boss.get("ask").call.input["password"] == PLANTED
    assert "qzjx" not in repr(boss.get("c"))


@pytest.mark.parametrize(
    ("input", "shown"),
    [
        ({"items": [1] * 330_000, "text": "kept"}, {"items": "[redacted]", "text": "kept"}),
        ({"items": ["abcd"], "text": "abcd " * 400_000}, "[redacted]"),
    ],
    ids=["places", "repeats"],
)
@pytest.mark.slow
def test_masking_never_makes_a_message_too_large(server, session, input, shown):
    context = ExecutionContext(assistant_message="abcd" * 2**16)
    assert session.execute("count_hidden", input, context=context).is_success
    request = WatchEventsRequest(after_sequence=0, session_id=session.id, stop_at_end=True)
    events = [event for part in server.stub().WatchEvents(request) for event in part.events]
    assert [json.loads(event.call.input_json) for event in events] == [shown] * 3

"""Secrets reach the tool and nothing else. Redacted values reach the tool and its caller."""

import json
import os

import pytest

from tests.support.calls import Session
from tests.support.collector import Collector
from tests.support.endpoint import Endpoint
from tests.support.provider import Provider
from tests.support.servers import executor, rule, table, token
from toolkernel import CallState, EventKind, ExecutionContext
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


def test_a_secret_is_masked_even_where_the_tool_has_quoted_or_cut_it(server, session):
    result = session.execute("leak", id="c", secrets=SECRETS)
    assert result.output == {"length": len(PLANTED), "[redacted]": ["Bearer [redacted]"]}
    assert session.client.read_artifact(result.artifacts[0]) == b"key = [redacted]"
    assert session.submit("leak", id="c", secrets={"key": "another"}).replayed
    session.execute("leak", {"how": "crash"}, secrets=SECRETS)
    assert "ValueError: [redacted]" in server.log
    assert session.execute("leak", {"how": "at length"}, secrets=SECRETS).error.message.endswith(
        "]…"
    )
    assert "=[redacted]" in session.execute("sh", {"script": "env"}, secrets=SECRETS).content
    done = server.cli("call", "leak", "--secret", "key", env=os.environ | SECRETS)
    assert f'"length":{len(PLANTED)}' in done.stdout
    assert "qzjx" not in repr(session.events())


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
def test_others_see_progress_once_it_can_be_masked(start_server, ledger):
    config = token("agent") + token("colleague") + table("[tools.charge]", redact=["/output"])
    server = start_server(config)
    session, colleague = (Session(server.client(token=t), "s") for t in ("agent", "colleague"))
    [pid] = session.start("charge", ledger.held)
    assert colleague.next(EventKind.TOOL_PROGRESS).message == "[redacted]"
    ledger.release()
    assert session.result().output == "[redacted]"
    assert colleague.next(EventKind.TOOL_PROGRESS).message == str(pid)


@pytest.mark.slow
def test_a_cut_through_a_redacted_value_shows_no_part_of_it(start_server):
    redact = table("[tools.text]", redact=["/input/character"])
    server = start_server(token("agent") + token("colleague") + redact)
    session, colleague = (Session(server.client(token=t), "s") for t in ("agent", "colleague"))
    session.execute("text", {"size": 9000, "character": "abcdefghijk"}, id="cut")
    head, marker, tail = colleague.get("cut").result.content.split("\n")
    assert "bytes; artifact [redacted]" in marker
    assert head and ("<" + "[redacted]" * 3000).startswith(head)
    assert tail and ("[redacted]" * 3000 + ">").endswith(tail)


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

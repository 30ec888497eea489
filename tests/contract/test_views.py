import json

import anthropic
import pytest

from tests.support.endpoint import Endpoint, Recorder
from tests.support.servers import closed_port
from toolkernel import AsyncClient, Client
from toolkernel.v1.kernel_pb2 import ListModelViewsRequest, RecordModelViewRequest

USE = {"type": "tool_use", "id": "call_0", "name": "add", "input": {"a": 2, "b": 3}}


class Model(Recorder):
    """Asks for a tool, and then is done."""

    def respond(self):
        first = len(json.loads(self.body)["messages"]) == 1
        content = [USE] if first else [{"type": "text", "text": "Five."}]
        reply = {"content": content, "stop_reason": "tool_use" if first else "end_turn"}
        self.send(200, {"content-type": "application/json"}, json.dumps(reply).encode())


def kinds(view):
    return [(finding.kind, finding.call_id) for finding in view.findings]


def test_what_the_model_got_the_view_and_the_log_agree(session):
    kernel, turns = session.client, iter(range(1, 3))

    def record(request):
        kernel.record_model_view(request.content, session_id=session.id, turn=next(turns))

    with Endpoint(Model) as stand_in:
        http = anthropic.DefaultHttpxClient(event_hooks={"request": [record]}, trust_env=False)
        model = anthropic.Anthropic(base_url=stand_in.url, api_key="none", http_client=http)
        tools, messages = (
            kernel.tool_definitions("anthropic"),
            [{"role": "user", "content": "2 + 3 é?"}],
        )
        for turn in (1, 2):
            reply = model.messages.create(model="m", max_tokens=9, tools=tools, messages=messages)
            results = kernel.answer("anthropic", reply, session_id=session.id, turn=turn)
            messages += [{"role": "assistant", "content": reply.content}, *results]

    views, received = kernel.list_model_views(session.id), [body for *_, body in stand_in.requests]
    assert [kernel.read_artifact(view.artifact) for view in views] == received
    assert [view.findings for view in views] == [(), ()]
    body = json.loads(received[1])
    [text] = body["messages"][2]["content"][0]["content"]
    assert text["text"] == session.get("call_0", turn=1).result.content
    text["text"] = "6"
    body["tools"][0]["input_schema"]["required"] = []
    changed = kernel.record_model_view(body, session_id=session.id, turn=3)
    assert kinds(changed) == [("result_differs", "call_0"), ("schema_differs", "")]


@pytest.mark.parametrize("dialect", ["openai", "openai-responses"])
def test_findings_in_openai_bodies_where_an_id_is_reused(session, dialect):
    def exchange(id, a, result):
        function = {"name": "add", "arguments": json.dumps({"a": a, "b": 0})}
        if dialect == "openai":
            call = {"role": "assistant", "tool_calls": [{"id": id, "function": function}]}
            answer = {"role": "tool", "tool_call_id": id, "content": result}
        else:
            call = {"type": "function_call", "call_id": id, **function}
            answer = {"type": "function_call_output", "call_id": id, "output": result}
        return [call, answer] if result else [call]

    def found(part, *exchanges):
        history = {"messages" if dialect == "openai" else "input": sum(exchanges, [])}  # noqa: RUF017
        body = {"tools": session.client.tool_definitions(dialect), **history}
        return kinds(
            session.client.record_model_view(body, session_id=session.id, turn=3, part=part)
        )

    for turn in (1, 2):
        session.execute("add", {"a": turn, "b": 0}, id="c", turn=turn)
    assert found("right", exchange("c", 1, "1"), exchange("c", 2, "2")) == []
    assert found("wrong", exchange("c", 1, "2"), exchange("x", 1, "1"), exchange("y", 1, None)) == [
        ("result_differs", "c"),
        ("result_not_logged", "x"),
        ("call_without_result", "y"),
    ]


def test_any_bytes_read_back_and_cannot_be_replaced(server, session):
    stub, payload = server.stub(), bytes(range(256)) * 10_000
    for part in "abb":
        stub.RecordModelView(
            RecordModelViewRequest(session_id=session.id, part=part, payload=payload)
        )
    assert (
        session.client.record_model_view(b"other", session_id=session.id, turn=0, part="a") is None
    )
    first = stub.ListModelViews(ListModelViewsRequest(session_id=session.id, page_size=1))
    rest = stub.ListModelViews(
        ListModelViewsRequest(session_id=session.id, page_token=first.next_page_token)
    )
    assert [view.part for view in (*first.views, *rest.views)] == ["a", "b"]
    assert session.client.read_artifact(first.views[0].artifact.id) == payload


async def test_the_helper_takes_anything_and_never_raises(server, session):
    class Hostile:
        def __str__(self):
            raise RuntimeError

    odd = {"nan": float("nan"), (1, 2): {3}, "text": "\ud800", "hostile": Hostile()}
    odd["itself"] = odd
    async with AsyncClient(server.address) as client:
        view = await client.record_model_view(odd, session_id=session.id, turn=1)
        assert json.loads(await client.read_artifact(view.artifact))["hostile"] == "[Hostile]"
    with closed_port() as port, Client(f"127.0.0.1:{port}") as nobody:
        assert nobody.record_model_view(odd, session_id="s", turn=1) is None

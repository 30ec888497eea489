"""GetCall, ListCalls and ListTools."""

from tests.support.calls import refusal
from toolkernel import CallState, ExecutionContext
from toolkernel.v1.kernel_pb2 import ListToolsRequest


def test_get_call_has_all_that_was_recorded(session):
    context = ExecutionContext(caller_id="bot", tags={"t": "1"}, assistant_message="Let me see.")
    result = session.execute("echo", {"a": 1}, id="c", metadata={"m": "2"}, context=context)
    stored = session.get()
    assert (stored.call.input, stored.call.metadata, stored.result) == (
        {"a": 1},
        {"m": "2"},
        result,
    )
    assert (stored.context.tags, stored.context.assistant_message) == ({"t": "1"}, "Let me see.")
    with refusal("NOT_FOUND", "turn 2"):
        session.get(turn=2)


def test_calls_are_paged_newest_first_without_inputs(session):
    for id in "abcde":
        session.execute("echo", {"a": 1}, id=id)
    pages = [session.client.list_calls(session_id=session.id, page_size=2)]
    while token := pages[-1].next_page_token:
        pages.append(
            session.client.list_calls(session_id=session.id, page_size=2, page_token=token)
        )
    assert ["".join(call.id for call in page.calls) for page in pages] == ["ed", "cb", "a"]
    assert pages[0].calls[0].input_json == ""
    assert pages[0].sequence >= session.events()[-1].sequence


def test_calls_are_filtered(session):
    first = session.submit("echo", id="a").call
    session.execute("fail", id="b")

    def ids(**filters):
        return [c.id for c in session.client.list_calls(session_id=session.id, **filters).calls]

    assert ids(states=[CallState.FAILED, CallState.LOST]) == ["b"]
    assert ids(tool_name="echo") == ids(call_id="a") == ["a"]
    assert ids(created_after=first.created_at) == ["b"]
    with refusal("INVALID_ARGUMENT", "page_token"):
        ids(page_token="nonsense")


def test_a_functions_signature_and_docstring_make_its_spec(session):
    specs = {spec.name: spec for spec in session.client.list_tools()}
    add = specs["add"]
    assert (add.description, add.timeout, add.idempotent) == ("Add two numbers.", 60, False)
    assert add.input_schema["required"] == ["a", "b"]
    assert add.output_schema == {"type": "integer"}
    assert "context" not in specs["charge"].input_schema["properties"]


def test_tools_are_paged_by_name(server, session):
    stub, names, token = server.stub(), [], ""
    while token or not names:
        page = stub.ListTools(ListToolsRequest(page_size=7, page_token=token))
        names, token = names + [spec.name for spec in page.tools], page.next_page_token
    assert names == sorted(spec.name for spec in session.client.list_tools())

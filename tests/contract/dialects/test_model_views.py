"""A view of what the client gave a model, in each dialect."""

from tests.support.answering import ID_OF_FIRST_PLACE, LONG_ID, answer, each_dialect
from tests.support.dialects import (
    request_body,
    schemas,
)


@each_dialect
def test_a_view_of_what_the_client_gave_has_no_findings(session, dialect):
    def findings(part):
        body = request_body(dialect, definitions, turns)
        view = session.client.record_model_view(body, session_id=session.id, turn=3, part=part)
        return [(finding.kind, finding.call_id) for finding in view.findings]

    definitions, turns = session.client.tool_definitions(dialect), []
    for turn in (1, 2):
        ids = ["", "a", "a", LONG_ID, "", "nul\0", "lone\ud800"]
        calls = [(id, "add", {"a": turn * 10, "b": n}) for n, id in enumerate(ids)]
        calls += [("b", "", {}), ("c", "show", {"files": ["png"], "fail": True})]
        turns.append((calls, answer(session, dialect, calls, turn=turn, id=f"reply_{turn}")))
    assert findings("as given") == []

    # The first call now has the result of the call that took its place a turn later.
    turns[0][0][0] = ("", "add", {"a": 20, "b": 0})
    shown = schemas(dialect, definitions)
    del shown["look_up"]["properties"]["id"]
    shown["_2fa"]["required"] = ["code"]
    assert findings("changed") == [
        ("result_differs", ID_OF_FIRST_PLACE),
        *[("schema_differs", "")] * 2,
    ]


def test_a_view_may_also_hold_the_original_schemas(session):
    tools = [{"name": s.alias, "input_schema": s.input_schema} for s in session.client.list_tools()]
    assert session.client.record_model_view(tools, session_id=session.id, turn=1).findings == ()

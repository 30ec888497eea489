"""Ids and names in a model's reply that the server would refuse."""

import json

import pytest

from tests.support.answering import (
    ID_OF_FIRST_PLACE,
    LONG_ID,
    answer,
    charge,
    each_dialect,
    recorded,
)
from tests.support.calls import Session, refusal
from tests.support.dialects import (
    NORMAL_END,
    answers,
    message,
    request_body,
)
from toolkernel import ErrorKind, ExecutionContext


@each_dialect
def test_a_call_without_an_id_is_keyed_by_its_place(session, ledger, dialect):
    calls = [charge("", ledger, "same"), charge("", ledger, "same")]
    assert answers(dialect, answer(session, dialect, calls, id="r")) == [("", "same")] * 2
    context = ExecutionContext(session_id=session.id, turn=1)
    said = message(dialect, calls)
    session.client.answer(dialect, said, context=context, stop_reason=NORMAL_END[dialect])
    assert len(ledger.lines) == 2
    answer(session, dialect, calls, turn=2)
    assert len(ledger.lines) == 4


@each_dialect
def test_without_a_turn_only_the_replys_id_makes_such_a_key(session, ledger, dialect):
    runs = []
    for id in ("first", "first", "second", None, None):
        answer(session, dialect, [charge("", ledger, "x")], turn=0, id=id)
        runs.append(len(ledger.lines))
    assert runs == [1, 1, 2, 3, 4]


def test_a_turn_without_a_session_makes_no_such_key(session, ledger):
    for _ in range(2):
        session.client.answer("openai", message("openai", [charge("", ledger, "x")]), turn=1)
    assert len(ledger.lines) == 2


def test_derived_ids_never_change(session):
    """They are stored, so a change would run a call again after an upgrade."""
    answer(session, "openai", [(id, "echo", {}) for id in ("", "a", "a", LONG_ID)])
    assert [call.id for call in recorded(session)] == [
        ID_OF_FIRST_PLACE,
        "a",
        "tk~214f5469b7d2a39bc0bd941511703392",
        "tk~713036875ff1509ea779657a049def23",
    ]


@each_dialect
def test_an_id_that_cannot_be_a_key_runs_once_and_is_given_back(session, ledger, dialect):
    ids = [LONG_ID, LONG_ID + "2", "é" * 129, "x" * 5000, "nul\0", "lone\ud800"]
    calls = [charge(id, ledger, "x") for id in ids]
    for _ in range(2):
        assert answers(dialect, answer(session, dialect, calls)) == [(id, "x") for id in ids]
    assert len(ledger.lines) == len(ids)


@pytest.mark.slow
def test_a_raised_limit_changes_no_key(start_server, ledger):
    server, calls = start_server(), [charge(LONG_ID, ledger, "x")]
    answer(Session(server.client(), "before"), "openai", calls)
    server.configure("[limits]\nmax_id_bytes = 1000")
    server.crash_and_restart()
    answer(Session(server.client(), "before"), "openai", calls)
    assert len(ledger.lines) == 1

    session = Session(server.client(), "after")
    body = request_body("openai", [], [(calls, answer(session, "openai", calls))])
    assert [call.id for call in recorded(session)] == ["tk~713036875ff1509ea779657a049def23"]
    by_hand = Session(server.client(), "by hand")
    by_hand.execute("charge", ledger.noted | {"name": "x"}, id=LONG_ID, turn=1)
    for each in (session, by_hand):
        assert each.client.record_model_view(body, session_id=each.id, turn=2).findings == ()


@each_dialect
def test_a_call_without_a_name_does_not_stop_the_others(session, dialect):
    calls = [("a", "", {}), ("b", "add", {"a": 1, "b": 2})]
    [unnamed, added] = answers(dialect, answer(session, dialect, calls))
    assert (unnamed.id, added) == ("a", ("b", "3"))
    assert "There is no tool named" in unnamed.text
    assert session.get("a", turn=1).result.error.kind is ErrorKind.UNKNOWN_TOOL


@each_dialect
def test_calls_that_share_an_id_each_run_once(session, ledger, dialect):
    names = ["one", "two", "two"]
    calls = [charge("a", ledger, name) for name in names]
    for _ in range(2):
        assert answers(dialect, answer(session, dialect, calls)) == [("a", n) for n in names]
    assert sorted(ledger.lines) == names


def test_a_model_cannot_take_the_derived_id_of_another_call(session):
    calls = [(id, "echo", {"n": n}) for n, id in enumerate(["", ID_OF_FIRST_PLACE])]
    texts = [each.text for each in answers("openai", answer(session, "openai", calls))]
    assert list(map(json.loads, texts)) == [{"n": 0}, {"n": 1}]


def test_another_reply_in_the_same_turn_is_refused_and_runs_nothing(session, ledger):
    answer(session, "gemini", [charge("", ledger, "one")])
    with refusal("ALREADY_EXISTS", "use another id or turn"):
        answer(session, "gemini", [charge("", ledger, "two")])
    assert ledger.lines == ["one"]

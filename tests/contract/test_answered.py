"""Answered: whatever a model or a tool does, the call ends with one result."""

import pytest

from toolkernel import Effect, ErrorKind, ExecutionContext, Outcome, ToolCompleted, ToolStarted


def test_a_plain_success_has_two_events(session):
    reply = session.submit("add", {"a": 2, "b": 3}, id="c")
    call, result = reply.call, reply.result
    assert (result.output, result.content, result.effect) == (5, "5", Effect.APPLIED)
    assert (call.state, call.attempt) == ("completed", 1)
    assert call.created_at <= call.started_at <= call.finished_at
    assert [type(event) for event in session.events()] == [ToolStarted, ToolCompleted]


def test_an_unknown_tool_is_a_result_that_names_the_nearest(session):
    result = session.execute("chrage", id="c")
    assert (result.error.kind, result.effect) == (ErrorKind.UNKNOWN_TOOL, Effect.NONE)
    assert "charge" in result.content
    assert session.steps() == ["failed"]
    assert session.get().call.attempt == 0


@pytest.mark.parametrize("name", ["x" * 100_000, "a\0b"], ids=["long", "nul"])
def test_so_is_a_name_that_no_tool_could_have(session, name):
    assert session.execute(name).error.kind is ErrorKind.UNKNOWN_TOOL


def test_a_tool_outside_allowed_tools_is_denied(session, ledger):
    context = ExecutionContext(allowed_tools=["add"])
    assert session.execute("charge", ledger.noted, context=context).error.kind is ErrorKind.DENIED
    assert session.execute("add", {"a": 1, "b": 1}, context=context).is_success
    assert "charge" not in session.execute("chrage", context=context).content
    assert not ledger.lines


def test_a_tool_error_reaches_the_model(session):
    result = session.execute("fail", {"message": "The card was declined."})
    assert (result.error.kind, result.effect) == (ErrorKind.EXECUTION_ERROR, Effect.POSSIBLE)
    assert result.content.startswith("The card was declined.")


def test_an_exception_shows_its_class_and_leaves_the_rest_in_the_log(server, session):
    result = session.execute("crash")
    assert result.error.kind is ErrorKind.UNHANDLED_ERROR
    assert "ValueError" in result.content
    assert "hunter2" not in repr(result)
    assert "hunter2" in server.log


def test_an_async_function_behind_a_plain_decorator_runs(session):
    assert session.execute("decorated", {"n": 1}).output == 1


@pytest.mark.parametrize("tool_name", ["exit_inline", "exit_in_a_task"])
def test_an_inline_tool_cannot_exit_the_server(session, tool_name):
    assert "SystemExit" in session.execute(tool_name).content
    assert session.execute("add", {"a": 1, "b": 1}).is_success


def test_a_worker_that_dies_gives_unknown_and_is_replaced(session):
    result = session.execute("die", id="c")
    assert (result.outcome, result.error.kind) == (Outcome.UNKNOWN, ErrorKind.WORKER_LOST)
    assert "code 9" in result.content
    assert session.steps() == ["started", "lost"]
    assert session.execute("echo", {"a": 1}).output == {"a": 1}


def test_printing_and_reading_stdin_disturb_nothing(session):
    assert session.execute("noisy").output == "intact"


def test_a_tool_sees_its_context_and_a_minimal_environment(server, session):
    (server.directory / session.id).mkdir()
    context = ExecutionContext(workspace=session.id, caller_id="bot", metadata={"k": "v"})
    seen = session.execute("whereabouts", turn=4, context=context).output
    assert seen["workspace"] == str(server.directory / session.id)
    assert (seen["session_id"], seen["turn"], seen["caller_id"]) == (session.id, 4, "bot")
    assert seen["metadata"] == {"k": "v"}
    assert seen["environment"]["GIVEN"] == "yes"
    assert "SERVER_SECRET" not in seen["environment"]

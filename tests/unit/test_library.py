"""The value types, the Canceller, the sinks and @tool."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from toolkernel import (
    Canceller,
    ErrorKind,
    Event,
    EventSink,
    ExecutionContext,
    NullSink,
    ToolCall,
    ToolCompleted,
    ToolError,
    ToolFinished,
    ToolProgress,
    ToolResult,
    tool,
)

DONE = ToolCompleted(
    sequence=1,
    timestamp=datetime.now(UTC),
    call=ToolCall.of("t"),
    context=ExecutionContext(),
    result=ToolResult.success(1),
)


def test_values_cannot_be_changed_even_through_what_made_them():
    metadata = {"k": "v"}
    call = ToolCall.of("t", {"a": [1]}, metadata=metadata)
    metadata["k"] = "changed"
    call.input["a"].append(2)
    assert (call.metadata, call.input) == ({"k": "v"}, {"a": [1]})
    with pytest.raises(TypeError):
        call.metadata["k"] = "changed"
    for value, field in (
        (call, "id"),
        (DONE, "sequence"),
        (DONE.result, "content"),
        (DONE.context, "turn"),
    ):
        with pytest.raises(AttributeError):
            setattr(value, field, None)


@pytest.mark.parametrize(
    ("result", "holds"),
    [
        (ToolResult.success(), "is_success"),
        (ToolResult.failure("x"), "is_failure"),
        (ToolResult.failure("x", kind=ErrorKind.CANCELLED), "is_cancelled"),
        (ToolResult.failure("x", kind=ErrorKind.TIMEOUT), "is_timeout"),
        (ToolResult.failure("x", kind=ErrorKind.WORKER_LOST), "is_unknown"),
    ],
)
def test_one_predicate_holds(result, holds):
    assert [name for name in dir(result) if name[:3] == "is_" and getattr(result, name)] == [holds]


def test_callbacks_fire_once_however_many_threads_cancel():
    canceller, fired = Canceller(), []
    canceller.on_cancel(lambda: 1 / 0)
    canceller.on_cancel(lambda: fired.append("kept"))
    canceller.on_cancel(lambda: fired.append("undone"))()
    with ThreadPoolExecutor(8) as threads:
        assert sum(threads.map(canceller.cancel, ["stop"] * 8)) == 1
    assert fired == ["kept"]
    with pytest.raises(ToolError, match="stop"):
        canceller.raise_if_cancelled()


def test_a_callback_can_use_its_canceller_and_a_late_one_fires_at_once():
    canceller, fired = Canceller(), []
    canceller.on_cancel(lambda: canceller.on_cancel(lambda: fired.append(canceller.cancel())))
    assert not canceller.wait(0)
    canceller.cancel()
    assert fired == [False]
    assert canceller.wait()


def test_a_sink_tells_those_who_asked_whatever_one_of_them_raises():
    sink, heard = EventSink(), []
    assert not sink.listening()
    sink.on(ToolCompleted, lambda event: 1 / 0)
    undo = sink.on(ToolFinished, heard.append)
    assert sink.listening(ToolCompleted)
    assert not sink.listening(ToolProgress)
    sink.emit(DONE)
    undo()
    sink.emit(DONE)
    assert heard == [DONE]


def test_the_null_sink_never_listens():
    sink, heard = NullSink(), []
    sink.on(Event, heard.append)
    sink.emit(DONE)
    assert (heard, sink.listening()) == ([], False)


def test_a_tool_is_still_a_plain_function():
    @tool(timeout=1)
    def double(n: int, context: ExecutionContext) -> int:
        context.progress("working")
        context.canceller.raise_if_cancelled()
        return 2 * n

    assert double(2, ExecutionContext()) == 4


def test_importing_tool_loads_neither_grpc_nor_the_server():
    code = "import sys; from toolkernel import tool; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"grpc", "google.protobuf", "toolkernel_server"} & set(loaded)

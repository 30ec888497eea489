"""Each of the soak's checkers catches a violation that is planted in a sound history."""

from datetime import UTC, datetime

import pytest
from msgspec.structs import replace

from soak import checkers
from soak.history import History
from toolkernel import Effect, ExecutionContext, ToolCall, ToolCompleted, ToolResult, ToolStarted

RESULT = ToolResult.success("acme:1")
STEP = {
    "timestamp": datetime.now(UTC),
    "call": ToolCall.of("charge", {"mark": "acme:1"}, id="1"),
    "context": ExecutionContext(),
}
STARTED, ENDED = ToolStarted(sequence=1, **STEP), ToolCompleted(sequence=2, result=RESULT, **STEP)


def history(**changes):
    sound = {
        "sent": {"acme:1": "charge"},
        "answers": [("acme:1", RESULT)],
        "effects": [("acme:1", 7)],
        "watched": {"acme": [STARTED, ENDED]},
        "stored": {"acme": [STARTED, ENDED]},
    }
    return History(**sound | changes)


@pytest.mark.parametrize(
    ("checker", "planted"),
    [
        (checkers.once, {"effects": [("acme:1", 7)] * 2}),
        (checkers.answered, {"stored": {"acme": [STARTED]}}),
        (checkers.answered, {"stored": {"acme": [STARTED, ENDED, replace(ENDED, sequence=3)]}}),
        (checkers.answered, {"answers": []}),
        (checkers.honest, {"reached_by_cancel": {"acme:1"}}),
        (checkers.honest, {"effects": []}),
        (
            checkers.honest,
            {"stored": {"acme": [replace(ENDED, result=replace(RESULT, effect=Effect.NONE))]}},
        ),
        (checkers.stopped, {"survivors": [7]}),
        (checkers.logged, {"answers": [("acme:1", replace(RESULT, duration=1))]}),
        (checkers.resumable, {"watched": {"acme": [ENDED]}}),
        (checkers.resumable, {"watched": {"acme": [ENDED, STARTED]}}),
        (checkers.scoped, {"watched": {"rival": [STARTED]}}),
        (checkers.scoped, {"answers": [("rival:1", RESULT)]}),
    ],
)
def test_a_planted_violation_is_caught(checker, planted):
    assert not list(checker(history()))
    assert list(checker(history(**planted)))

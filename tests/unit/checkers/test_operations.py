"""Each rule of soak/checkers/operations.py rejects a planted history, and passes a sound one."""

from datetime import UTC, datetime

from soak.history import Operated, Replay, SwitchedCall
from tests.support.histories import HUNG, Planter, call, check, rules
from toolkernel import Effect, Erasure, ErrorKind, Resolution, ToolCall, ToolResult

NOW, MARK = datetime.now(UTC), "operated:1"
LINE = b"operated:1\n"
LATE = ToolResult.failure("late", kind=ErrorKind.TIMEOUT)
REWORDED = ToolResult.failure("erased", kind=ErrorKind.TIMEOUT)
DENIED, DONE = ToolResult.failure("off", kind=ErrorKind.DENIED), ToolResult.success()
FOUND = "started kill_server reconciling completed"
AGAIN = "started {} reconciling retrying started completed"
GAVE_UP = "started kill_server" + " reconciling" * 4 + " lost"


def payment(story, charges):
    return call(story, tool="pay").add(charges={"acme:1": charges})


@rules(
    ("no fault explains", payment("started reconciling completed", 1), payment(FOUND, 1)),
    ("no fault explains", payment(FOUND.replace("kill_server", "reload"), 1), payment(FOUND, 1)),
    (
        "charged 2 times",
        payment(AGAIN.format("kill_server"), 2),
        payment(AGAIN.format("freeze"), 2),
    ),
    ("applied, and was charged 0", payment(FOUND, 0), payment(AGAIN.format("kill_server"), 1)),
    ("effect possible", payment("started kill_server lost", 1), payment(GAVE_UP, 1)),
)
def test_reconciled(sign, planted, sound):
    check("reconciled", sign, planted, sound)


def with_runs(count):
    planter = Planter().call(" ".join(["acted"] * count), id="other")
    planter.history.reports[:] = [each._replace(mark=MARK) for each in planter.history.reports]
    planter.history.sent.clear()
    return planter


def replay(
    *,
    asked=Effect.NONE,
    is_erased=False,
    marked=False,
    input=MARK,
    again=LATE,
    runs=1,
    followed=LINE,
    output=LINE,
):
    stored = ToolCall(
        tool_name="charge",
        input_json=input,
        resolution=Resolution(effect=Effect.NONE, resolved_by="", resolved_at=NOW),
        erasure=Erasure(erased_by="", erased_at=NOW) if marked else None,
    )
    operated = Operated(MARK, LATE, asked, is_erased, followed)
    return with_runs(runs).add(replays=[Replay(operated, again, stored, output)])


def switched(is_disabled, result, runs=0):
    return with_runs(runs).add(switched=[SwitchedCall(MARK, is_disabled, result)])


ERASED = replay(is_erased=True, marked=True, input="", again=REWORDED, output=b"")


@rules(
    ("ran again", replay(runs=2), replay()),
    ("was resolved as applied", replay(asked=Effect.APPLIED), replay()),
    ("is not erased", replay(is_erased=True, marked=True), ERASED),
    ("erased unasked", replay(marked=True, input=""), ERASED),
    ("another result", replay(again=REWORDED), ERASED),
    ("another result", replay(is_erased=True, marked=True, input="", again=DONE), ERASED),
    ("live output", replay(output=b""), replay()),
    ("live output", replay(followed=b"", output=b""), replay(followed=b"", output=b"", runs=0)),
    ("live output", replay(is_erased=True, marked=True, input="", again=REWORDED), ERASED),
    ("let through", switched(True, DONE), switched(True, DENIED)),
    ("let through", switched(True, DENIED, runs=1), switched(True, DENIED)),
    ("was denied", switched(False, DENIED), switched(False, DONE, runs=1)),
)
def test_operated(sign, planted, sound):
    check("operated", sign, planted, sound)


def posting(*sequences):
    planter = call(HUNG, timeout=1).call(HUNG, "2", timeout=1)
    planter.history.posts = list(sequences)
    return planter


@rules(
    ("in order", posting(6, 3), posting(3, 6, 3, 6)), ("at least once", posting(6), posting(3, 6))
)
def test_posted(sign, planted, sound):
    check("posted", sign, planted, sound)

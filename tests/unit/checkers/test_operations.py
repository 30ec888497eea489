"""Each rule of soak/checkers/operations.py rejects a planted history, and passes a sound one."""

from datetime import UTC, datetime

from msgspec.structs import replace

from soak.history import Operated, Outage, Replay, SwitchedCall
from tests.support.histories import HUNG, SUCCESS, Planter, call, check, rules
from toolkernel import Effect, Erasure, ErrorKind, Resolution, ToolCall, ToolResult

NOW, MARK = datetime.now(UTC), "operated:1"
LINE = b"operated:1\n"
LATE = ToolResult.failure("late", kind=ErrorKind.TIMEOUT)
RETOLD = replace(LATE, content="It has been found to have had no effect.")
MISTOLD = replace(LATE, content="It has been found to have taken effect.")
REWORDED = ToolResult.failure("erased", kind=ErrorKind.TIMEOUT)
STOPPED = ToolResult.failure("stopped", kind=ErrorKind.CANCELLED)
LOST = ToolResult.failure("lost", kind=ErrorKind.WORKER_LOST)
DENIED, DONE = ToolResult.failure("off", kind=ErrorKind.DENIED), ToolResult.success()


def session_cancelled(*arrivals):
    planter = call("reload reload reload " + SUCCESS).cancel(at=2, is_remembered=False)
    return planter.add(arrivals={"acme:1": arrivals})


@rules(
    ("and is a success", call(SUCCESS).cancel(at=5, has_reached=True), call(SUCCESS).cancel(at=5)),
    ("tool_completed after its cancel", call(SUCCESS).cancel(at=3), call(SUCCESS).cancel(at=4)),
    (
        "tool_started after its cancel",
        call("queued cancel started cancelled"),
        call("queued started cancel cancelled"),
    ),
    ("after its cancel", session_cancelled(1), session_cancelled(3)),
    ("after its cancel", session_cancelled(1, 5), session_cancelled(1, 3)),
)
def test_cancelled(sign, planted, sound):
    check("cancelled", sign, planted, sound)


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
    first=LATE,
    again=RETOLD,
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
    operated = Operated(MARK, first, asked, is_erased, followed)
    return with_runs(runs).add(replays=[Replay(operated, again, stored, output)])


def switched(is_disabled, result, runs=0):
    return with_runs(runs).add(switched=[SwitchedCall(MARK, is_disabled, result)])


ERASED = replay(is_erased=True, marked=True, input="", again=REWORDED, output=b"")


@rules(
    ("ran again", replay(runs=2), replay()),
    ("was resolved as applied", replay(asked=Effect.APPLIED), replay()),
    ("is not erased", replay(is_erased=True, marked=True), ERASED),
    ("erased unasked", replay(marked=True, input=""), ERASED),
    ("another result", replay(again=replace(REWORDED, content=RETOLD.content)), ERASED),
    ("another result", replay(again=LATE), replay()),
    ("another result", replay(again=MISTOLD), replay()),
    ("another result", replay(is_erased=True, marked=True, input="", again=DONE), ERASED),
    ("live output", replay(output=b""), replay()),
    ("live output", replay(followed=b"", output=b""), replay(followed=b"", output=b"", runs=0)),
    ("live output", replay(is_erased=True, marked=True, input="", again=REWORDED), ERASED),
    (
        "live output",
        replay(
            first=STOPPED, again=replace(STOPPED, content=RETOLD.content), followed=b"", output=b""
        ),
        replay(first=LOST, again=replace(LOST, content=RETOLD.content), followed=b"", output=b""),
    ),
)
def test_operated(sign, planted, sound):
    check("operated", sign, planted, sound)


def off(tool, answered, enable_sent):
    outage = Outage("acme", tool, 0, answered, enable_sent, 9)
    return call(f"queued {SUCCESS}").add(outages=[outage])


@rules(
    ("after DisableTool had returned", off("charge", 1.5, 5), off("charge", 2.5, 5)),
    ("after DisableTool had returned", off("charge", 1, 2.5), off("charge", 1, 1.5)),
    ("after DisableTool had returned", off("charge", 1, 5), off("fetch", 1, 5)),
    ("let through", switched(True, DONE), switched(True, DENIED)),
    ("let through", switched(True, DENIED, runs=1), switched(True, DENIED)),
    ("was denied", switched(False, DENIED), switched(False, DONE, runs=1)),
)
def test_switched(sign, planted, sound):
    check("switched", sign, planted, sound)


def posting(*sequences):
    planter = call(HUNG, timeout=1).call(HUNG, "2", timeout=1)
    planter.history.posts = list(sequences)
    return planter


@rules(
    ("in order", posting(6, 3), posting(3, 6, 3, 6)), ("at least once", posting(6), posting(3, 6))
)
def test_posted(sign, planted, sound):
    check("posted", sign, planted, sound)

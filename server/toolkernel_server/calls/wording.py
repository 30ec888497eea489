"""What models and approvers are told of earlier calls."""

from msgspec.structs import replace

from toolkernel import Effect, ErrorKind, Resolution, ToolResult
from toolkernel._shared.text import capped
from toolkernel_server.calls.packaging import as_text
from toolkernel_server.calls.phases import Cause
from toolkernel_server.calls.repeats import Course, Ruling, Terms
from toolkernel_server.calls.status import Status

_GONE = "That call's input and result are no longer kept."
_WHY_NOT_RUN = {
    Cause.RECONCILED: "was interrupted, and has been followed up",
    Cause.CALLER_LOST: "was made earlier, and its result never reached its caller",
    Cause.RESOLVED: "was in doubt, and has been found to have taken effect",
    Cause.OVERRULED: "has already taken effect, although it did not end well",
    Cause.BUSINESS_KEY: "has already been made, and the tool acts only once for these values",
}


def hold(ruling: Ruling) -> ToolResult:
    message = (
        f"{doubt(ruling)} This call is refused, so that the work is not done twice. Do not try "
        "again with other arguments. Tell the user: a person can find out what happened, and "
        "settle it with `toolkernel resolve`."
    )
    return ToolResult.failure(message, kind=ErrorKind.DENIED)


def doubt(ruling: Ruling) -> str:
    return f"This repeats {ruling.earlier}, which may have taken effect."


def taken(ruling: Ruling, terms: Terms, differences: str, is_unresolved: bool) -> ToolResult:
    """Refuse a call whose business key is taken. Without `differences`, that input is gone."""
    assert terms.business_key
    values = " and ".join(terms.business_key.pointers)
    rest = f"This input differs from that one at {differences}." if differences else _GONE
    if is_unresolved:
        rest += " Nobody knows yet whether it acted; a person can say so with `toolkernel resolve`."
    message = f"The tool acts only once for the same {values}, and {ruling.earlier} had it. {rest}"
    return ToolResult.failure(message, kind=ErrorKind.DENIED)


def borrowed(ruling: Ruling) -> str:
    """Introduce the result that a call takes from an earlier one."""
    assert ruling.cause
    return (
        f"[An identical call {_WHY_NOT_RUN[ruling.cause]}. The tool was not run again, "
        f"and this is the result of {ruling.earlier}.]"
    )


def approval_reason(policys: str | None, ruling: Ruling, twin: Status | None) -> str:
    note = ""
    if ruling.course is Course.ASK:
        note = doubt(ruling)
    elif twin:
        state = "has just run" if twin.attempt else "is waiting"
        note = f"An identical call {state}: {twin.key}."
    return "\n".join(filter(None, [policys, note]))


def resolved(result: ToolResult, resolution: Resolution, max_bytes: int) -> ToolResult:
    """Give a replay the content that the model needs, now that the doubt is over."""
    if resolution.effect is Effect.NONE:
        content = (
            "The call was in doubt, and has been found to have had no effect. You may try again."
        )
    else:
        content = (
            "The call was in doubt, and has been found to have taken effect. Do not repeat it."
        )
        content += resolution.output_json and f"\nIts output:\n{as_text(resolution.output_json)}"
    return replace(result, content=capped(content, max_bytes))

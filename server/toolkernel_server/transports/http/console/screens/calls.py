"""The list of calls, whose filter is in its address."""

from datetime import UTC, datetime
from typing import Any

from toolkernel import CallState, Outcome
from toolkernel_server.errors import invalid
from toolkernel_server.transports.http.console.rendering import Page
from toolkernel_server.transports.http.console.visit import Visit

_PAGE = 50
_OUTCOMES: dict[str, dict[str, Any]] = {
    "": {},
    "unfinished": {"states": [CallState.PENDING, CallState.AWAITING_APPROVAL, CallState.RUNNING]},
    "awaiting_approval": {"states": [CallState.AWAITING_APPROVAL]},
    **{outcome: {"outcomes": [outcome]} for outcome in Outcome},
    "unresolved": {"unresolved": True},
}
_FILTERS = ("session", "tool", "outcome", "from", "to")


async def show(visit: Visit) -> Page:
    if (outcome := _OUTCOMES.get(visit.text("outcome"))) is None:
        raise invalid(f"outcome must be one of {', '.join(filter(None, _OUTCOMES))}")
    page = await visit.kernel.list_calls(
        session_id=visit.text("session"),
        tool_name=visit.text("tool"),
        created_after=_time(visit, "from"),
        created_before=_time(visit, "to"),
        page_size=_PAGE,
        page_token=visit.text("page"),
        **outcome,
    )
    is_filtered = any(map(visit.text, _FILTERS))
    return Page("calls", page=page, outcomes=list(_OUTCOMES), is_filtered=is_filtered)


def _time(visit: Visit, name: str) -> datetime | None:
    if not (text := visit.text(name)):
        return None
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise invalid(f"{name} must be a time such as 2026-12-01T09:30") from None
    return time if time.tzinfo else time.replace(tzinfo=UTC)

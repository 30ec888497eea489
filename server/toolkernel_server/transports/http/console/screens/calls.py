"""The list of calls, whose filter is in its address."""

import difflib
import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from toolkernel import CallState, Outcome, ToolSpec
from toolkernel_server.errors import invalid
from toolkernel_server.transports.http.console.rendering import Page
from toolkernel_server.transports.http.console.screens.call import (
    INSTANT,
    UNFINISHED,
    in_doubt_among,
)
from toolkernel_server.transports.http.console.visit import Visit

_PAGE = 50
_ENDED = {
    "success": CallState.COMPLETED,
    "failure": CallState.FAILED,
    "cancelled": CallState.CANCELLED,
    "timeout": CallState.TIMED_OUT,
    "unknown": CallState.LOST,
}
_STATES = [*UNFINISHED, *_ENDED.values()]
_OUTCOMES: dict[str, dict[str, Any]] = {
    "": {},
    **{state: {"states": [state]} for state in _STATES},
    "unfinished": {"states": UNFINISHED},
    "unsuccessful": {"outcomes": [Outcome.FAILURE, Outcome.TIMEOUT, Outcome.UNKNOWN]},
    "unresolved": {"unresolved": True},
    "stopped": {"stopped_repeats": True},
}
_FILTERS = ("text", "session", "tool", "outcome", "from", "to")
# The calendar's own ends leave no room for a zone, or for another minute.
_EARLIEST, _LATEST = datetime(1000, 1, 1, tzinfo=UTC), datetime(9000, 1, 1, tzinfo=UTC)
_SEPARATORS = re.compile(r"[\s_.-]+")


async def show(visit: Visit) -> Page:
    specs = await visit.kernel.list_tools()
    tool, session, outcome = await _tool(visit, specs), await _session(visit), _outcome(visit)
    after, before = _span(visit)
    filters: dict[str, Any] = _OUTCOMES[outcome] | {
        "text": visit.text("text"),
        "session_id": session,
        "tool_name": tool,
    }
    page = await visit.kernel.list_calls(
        **filters,
        created_after=after,
        created_before=before,
        page_size=_PAGE,
        page_token=visit.text("page"),
        with_count=True,
        with_input_previews=True,
    )
    return Page(
        "calls",
        page=page,
        in_doubt=await in_doubt_among(visit, page.calls, **filters),
        tool=tool,
        session=session,
        outcome=outcome,
        states=_STATES,
        tool_names=[spec.name for spec in specs],
        suggestions=_suggestions(tool, specs),
        is_filtered=any(map(visit.text, _FILTERS)),
    )


def folded(name: str) -> str:
    """`Refund order` and `refund_order` come to the same."""
    return _SEPARATORS.sub("", name).casefold()


async def _has_calls(visit: Visit, **filter: Any) -> bool:
    return bool((await visit.kernel.list_calls(page_size=1, **filter)).calls)


async def _tool(visit: Visit, specs: Sequence[ToolSpec]) -> str:
    """A name that calls have is never corrected, since a model may have made it up."""
    if not (given := visit.text("tool")) or await _has_calls(visit, tool_name=given):
        return given
    wanted = folded(given)
    alike = [spec.name for spec in specs if folded(spec.name) == wanted]
    return alike[0] if len(alike) == 1 else given.strip()


async def _session(visit: Visit) -> str:
    given = visit.text("session")
    is_exact = given == given.strip() or await _has_calls(visit, session_id=given)
    return given if is_exact else given.strip()


def _suggestions(tool: str, specs: Sequence[ToolSpec]) -> list[str]:
    """Return up to five tools that may have been meant by a name that no tool has."""
    if not tool or any(tool in (spec.name, spec.alias) for spec in specs):
        return []
    names, wanted = [spec.name for spec in specs], folded(tool)
    longer = [name for name in names if wanted in folded(name)]
    return (longer or difflib.get_close_matches(tool.lower(), names))[:5]


def _outcome(visit: Visit) -> str:
    """A state may also be named by its outcome, as `completed` is by `success`."""
    for name, outcome in ({name: name for name in _OUTCOMES} | _ENDED).items():
        if folded(name) == folded(visit.text("outcome")):
            return outcome
    raise invalid(f"outcome must be one of {', '.join(filter(None, _OUTCOMES))}")


def _span(visit: Visit) -> tuple[datetime | None, datetime | None]:
    """The API leaves both ends out. A person means both in, and all of the last minute."""
    first, last = _time(visit, "from"), _time(visit, "to")
    if last:
        last += INSTANT if last.second or last.microsecond else timedelta(minutes=1)
    return first and first - INSTANT, last


def _time(visit: Visit, name: str) -> datetime | None:
    if not (text := visit.text(name).strip()):
        return None
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise invalid(f"{name} must be a time such as 2026-12-01T09:30") from None
    return min(max(time if time.tzinfo else time.replace(tzinfo=UTC), _EARLIEST), _LATEST)

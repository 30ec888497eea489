"""What a list, a search or a watch asks for."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from toolkernel import CallState, Effect, EventKind
from toolkernel_server.calls.records import LoggedEvent

_MOST_SCANNED = 2000


@dataclass(frozen=True, kw_only=True)
class Filter:
    """Picks calls or events. An empty field lets everything pass."""

    session_id: str = ""
    call_id: str = ""
    tool_name: str = ""
    kinds: frozenset[EventKind] = frozenset()
    """It applies only to events."""
    turn: int | None = None
    """With it, an empty `session_id` picks the calls that are in no session."""
    states: frozenset[CallState] = frozenset()
    """It applies only to calls, as do the rest."""
    created_after: datetime | None = None
    created_before: datetime | None = None
    effects: frozenset[Effect] = frozenset()
    unresolved: bool = False
    caller_id: str = ""
    stopped_repeats: bool = False
    positions: Sequence[int] | None = None
    """A search has found these calls."""
    oldest_first: bool = False

    @property
    def is_scanned(self) -> bool:
        """No column has a call's effect or caller, so these apply to a bounded run of rows."""
        return bool(self.effects or self.caller_id)

    def rows_to_read(self, wanted: int) -> int:
        return _MOST_SCANNED if self.is_scanned else wanted

    def passes(self, event: LoggedEvent) -> bool:
        call = event.view.call
        return (
            self.session_id in ("", call.session_id)
            and self.call_id in ("", call.id)
            and self.tool_name in ("", call.tool_name)
            and (self.turn is None or (self.session_id, self.turn) == (call.session_id, call.turn))
            and (not self.kinds or event.kind in self.kinds)
        )

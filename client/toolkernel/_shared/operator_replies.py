"""The value types that an operator's requests return."""

from datetime import datetime
from typing import Any

import msgspec

from toolkernel._shared.calls import ToolSpec
from toolkernel._shared.value import Value


class ToolSwitch(Value, frozen=True, kw_only=True):
    """The last time that somebody switched a tool off or on, for one scope or for all."""

    disabled: bool
    switched_by: str
    switched_at: datetime
    all_scopes: bool = False
    reason: str = ""


class ToolStatus(Value, frozen=True, kw_only=True):
    """A tool's settings and state. `executor_fault` is empty if its executor is healthy."""

    spec: ToolSpec
    settings_json: str
    disabled: bool
    switches: tuple[ToolSwitch, ...]
    executor_kind: str
    executor_fault: str

    @property
    def settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = msgspec.json.decode(self.settings_json)
        return settings


class DeletedSession(Value, frozen=True, kw_only=True):
    """With `needs_vacuum`, pieces of the data may stay in the database's files until a vacuum."""

    call_count: int
    run_count: int
    view_count: int
    needs_vacuum: bool = False


class ReloadReport(Value, frozen=True, kw_only=True):
    """What a reload did to one replica. The keys in `needs_restart` keep their old values."""

    replica: str
    added_tools: tuple[str, ...] = ()
    removed_tools: tuple[str, ...] = ()
    needs_restart: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

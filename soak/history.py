"""What was seen from outside during a soak. A mark is "TENANT:ID", and names one call."""

from dataclasses import dataclass, field

from toolkernel import Event, ToolResult


@dataclass
class History:
    sent: dict[str, str] = field(default_factory=dict)
    """Each call's tool."""
    answers: list[tuple[str, ToolResult]] = field(default_factory=list)
    reached_by_cancel: set[str] = field(default_factory=set)
    effects: list[tuple[str, int]] = field(default_factory=list)
    """With the process that had each."""
    watched: dict[str, list[Event]] = field(default_factory=dict)
    """By tenant, live and through every fault."""
    stored: dict[str, list[Event]] = field(default_factory=dict)
    """By tenant, read back at the end."""
    survivors: list[int] = field(default_factory=list)
    """Processes that outlived their call's timeout, or their server."""

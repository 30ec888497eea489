"""The public extension point for policy."""

from collections.abc import Awaitable, Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal

from toolkernel import ExecutionContext

Part = Literal["output", "error", "content", "file_names", "progress", "live_output"]


@dataclass(frozen=True, kw_only=True, slots=True)
class PolicyQuery:
    phase: Literal["pre", "post"]
    scope: str
    tool: str
    """This is the tool's real name, never an alias."""
    input: dict[str, Any]
    """This is the input after any repairs, with the defaults that the tool's schema declares."""
    context: ExecutionContext
    output: Any = None
    """It is set only in the phase "post"."""
    part: Part = "output"
    """This says what `output` holds. Any part but the output itself is a string."""


@dataclass(frozen=True, slots=True)
class PolicyDecision:
    effect: Literal["allow", "approve", "deny"] = "allow"
    """After a call, anything but "allow" withholds the output."""
    reason: str = ""
    """The model reads it after a denial, and the approver beforehand."""
    _: KW_ONLY
    expires_in: float | None = None
    timeout: float | None = None
    """Like `max_attempts`, it can only tighten what the tool and the request say."""
    max_attempts: int | None = None


PolicyEngine = Callable[[PolicyQuery], Awaitable[PolicyDecision]]
"""`async def engine(query) -> PolicyDecision`. It may be asked about one call more than once."""

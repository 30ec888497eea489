"""Write tools for a toolkernel server, and call them.

The names in `__all__` and the stubs in `toolkernel.v1` are the public API.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from toolkernel._client.replies import (
    CallPage,
    CallReply,
    Preview,
    RunPage,
    StoredCall,
    TurnPage,
    Verdict,
)
from toolkernel._client.sink import EventSink, NullSink
from toolkernel._shared.artifacts import Artifact, Artifacts, Audio, Image, Media
from toolkernel._shared.calls import (
    Approval,
    Backoff,
    CallRef,
    CallState,
    Decision,
    Erasure,
    Resolution,
    RetryPolicy,
    ToolCall,
    ToolSpec,
)
from toolkernel._shared.canceller import Canceller
from toolkernel._shared.context import ExecutionContext
from toolkernel._shared.errors import (
    KernelError,
    Refusal,
    RefusedError,
    UnavailableError,
)
from toolkernel._shared.events import (
    ApprovalDecided,
    ApprovalRequested,
    CallResolved,
    Event,
    EventKind,
    ToolCancelled,
    ToolCompleted,
    ToolFailed,
    ToolFinished,
    ToolLost,
    ToolProgress,
    ToolQueued,
    ToolReconciling,
    ToolRetrying,
    ToolStarted,
    ToolTimedOut,
)
from toolkernel._shared.live_output import OutputPiece, OutputStream
from toolkernel._shared.operator_replies import DeletedSession, ReloadReport, ToolStatus, ToolSwitch
from toolkernel._shared.overview import Overview, Period, Tally, ToolOverview
from toolkernel._shared.plans import (
    Checkpoint,
    Compensation,
    Edge,
    Goal,
    Join,
    LedgerEntry,
    LedgerEntryType,
    Plan,
    Run,
    RunState,
    RunSummary,
    Task,
    TaskState,
    TaskStatus,
)
from toolkernel._shared.results import Effect, ErrorDetail, ErrorKind, Outcome, ToolResult
from toolkernel._shared.tls import Tls
from toolkernel._shared.tool import tool
from toolkernel._shared.tool_error import ToolError
from toolkernel._shared.views import Finding, FindingKind, ModelView

if TYPE_CHECKING:
    from toolkernel._client.aio import AsyncClient
    from toolkernel._client.blocking import Client

__all__ = [
    "Approval",
    "ApprovalDecided",
    "ApprovalRequested",
    "Artifact",
    "Artifacts",
    "AsyncClient",
    "Audio",
    "Backoff",
    "CallPage",
    "CallRef",
    "CallReply",
    "CallResolved",
    "CallState",
    "Canceller",
    "Checkpoint",
    "Client",
    "Compensation",
    "Decision",
    "DeletedSession",
    "Edge",
    "Effect",
    "Erasure",
    "ErrorDetail",
    "ErrorKind",
    "Event",
    "EventKind",
    "EventSink",
    "ExecutionContext",
    "Finding",
    "FindingKind",
    "Goal",
    "Image",
    "Join",
    "KernelError",
    "LedgerEntry",
    "LedgerEntryType",
    "Media",
    "ModelView",
    "NullSink",
    "Outcome",
    "OutputPiece",
    "OutputStream",
    "Overview",
    "Period",
    "Plan",
    "Preview",
    "Refusal",
    "RefusedError",
    "ReloadReport",
    "Resolution",
    "RetryPolicy",
    "Run",
    "RunPage",
    "RunState",
    "RunSummary",
    "StoredCall",
    "Tally",
    "Task",
    "TaskState",
    "TaskStatus",
    "Tls",
    "ToolCall",
    "ToolCancelled",
    "ToolCompleted",
    "ToolError",
    "ToolFailed",
    "ToolFinished",
    "ToolLost",
    "ToolOverview",
    "ToolProgress",
    "ToolQueued",
    "ToolReconciling",
    "ToolResult",
    "ToolRetrying",
    "ToolSpec",
    "ToolStarted",
    "ToolStatus",
    "ToolSwitch",
    "ToolTimedOut",
    "TurnPage",
    "UnavailableError",
    "Verdict",
    "tool",
]

# Every worker process imports this package for @tool, and has no use for grpc.
_LAZY = {"Client": "toolkernel._client.blocking", "AsyncClient": "toolkernel._client.aio"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_LAZY[name]), name)

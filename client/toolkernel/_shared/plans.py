"""A plan, a run of it, and that run's ledger."""

import hashlib
from collections.abc import Mapping, Sequence
from datetime import datetime
from enum import StrEnum, auto
from typing import Any

from toolkernel._shared import exact_json
from toolkernel._shared.calls import CallRef, Erasure, RetryPolicy
from toolkernel._shared.times import microseconds
from toolkernel._shared.value import EMPTY_MAP, Value, freeze_map, freeze_names


class Join(StrEnum):
    ALL = auto()
    ANY = auto()


class Compensation(Value, frozen=True, kw_only=True):
    tool_name: str
    input_json: str = ""
    input_from: Mapping[str, str] = EMPTY_MAP

    def __post_init__(self) -> None:
        freeze_map(self, "input_from")


class Task(Value, frozen=True, kw_only=True):
    id: str
    tool_name: str
    input_json: str = ""
    input_from: Mapping[str, str] = EMPTY_MAP
    title: str = ""
    objective: str = ""
    success_criteria: Sequence[str] = ()
    metadata: Mapping[str, str] = EMPTY_MAP
    retry: RetryPolicy | None = None
    timeout: float | None = None
    verify: Sequence[str] = ()
    join: Join = Join.ALL
    compensation: Compensation | None = None

    def __post_init__(self) -> None:
        freeze_map(self, "input_from")
        freeze_map(self, "metadata")
        freeze_names(self, "success_criteria")
        freeze_names(self, "verify")


class Edge(Value, frozen=True, kw_only=True):
    source: str
    target: str
    guard: str = ""
    on_error: bool = False


class Plan(Value, frozen=True, kw_only=True):
    id: str = ""
    tasks: Sequence[Task] = ()
    edges: Sequence[Edge] = ()

    def __post_init__(self) -> None:
        freeze_names(self, "tasks")
        freeze_names(self, "edges")


class Goal(Value, frozen=True, kw_only=True):
    id: str = ""
    intent: str = ""


class RunState(StrEnum):
    RUNNING = auto()
    AWAITING_APPROVAL = auto()
    COMPENSATING = auto()
    SUCCEEDED = auto()
    FAILED = auto()
    CANCELLED = auto()


class TaskState(StrEnum):
    PENDING = auto()
    RUNNING = auto()
    SUCCEEDED = auto()
    FAILED = auto()
    LOST = auto()
    SKIPPED = auto()
    CANCELLED = auto()
    COMPENSATED = auto()
    COMPENSATION_FAILED = auto()


class TaskStatus(Value, frozen=True, kw_only=True):
    task_id: str
    state: TaskState
    title: str = ""
    call: CallRef | None = None
    output_json: str = ""
    """This is set only for a small output. The call's result always has the whole output."""
    error: str = ""
    narrative: tuple[str, ...] = ()
    edges: tuple[Edge, ...] = ()


class Run(Value, frozen=True, kw_only=True):
    run_id: str
    state: RunState
    error: str = ""
    tasks: tuple[TaskStatus, ...] = ()
    resumes: int = 0


class RunSummary(Value, frozen=True, kw_only=True):
    """A run without its tasks. `state` is None only for a run of 0.1.0 that has been erased."""

    run_id: str
    session_id: str
    state: RunState | None
    plan_id: str
    created_at: datetime
    ended_at: datetime | None = None
    erasure: Erasure | None = None


class LedgerEntryType(StrEnum):
    PLAN_SELECTED = auto()
    GUARD_EVAL = auto()
    TASK_START = auto()
    TASK_END = auto()
    POLICY_PRE = auto()
    POLICY_POST = auto()
    VERIFICATION = auto()
    ERROR = auto()
    COMPENSATION = auto()


class LedgerEntry(Value, frozen=True, kw_only=True):
    index: int
    type: LedgerEntryType
    timestamp: datetime
    details_json: str
    digest: str

    @property
    def details(self) -> dict[str, Any]:
        details: dict[str, Any] = exact_json.decode(self.details_json)
        return details


class Checkpoint(Value, frozen=True, kw_only=True):
    id: str
    ledger_index: int
    created_at: datetime


def digest_of(before: str, index: int, type: LedgerEntryType, at: datetime, details: str) -> str:
    """Hash an entry. `before` is the previous entry's digest, or the run's id for the first."""
    text = f"{before}\n{index}\n{type.upper()}\n{microseconds(at)}\n{details}"
    return hashlib.sha256(text.encode()).hexdigest()


def follows(entry: LedgerEntry, before: str) -> bool:
    own = digest_of(before, entry.index, entry.type, entry.timestamp, entry.details_json)
    return entry.digest == own

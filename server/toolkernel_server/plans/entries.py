"""Drafts the ledger's entries. Every call that is passed here must already be masked."""

from collections.abc import Sequence
from typing import Any

from toolkernel import CallState, Edge, Effect, ErrorKind, Outcome, Task, TaskState
from toolkernel import LedgerEntryType as Type
from toolkernel._shared import exact_json
from toolkernel._shared.text import capped
from toolkernel_server.calls.records import CallView
from toolkernel_server.plans.schedule import CallInput, Progress
from toolkernel_server.store.runs import DraftEntry
from toolkernel_server.units import KIB

SMALL = 4 * KIB
_ROW_BYTES = 200

_TASK_STATES = {
    Outcome.SUCCESS: TaskState.SUCCEEDED,
    Outcome.CANCELLED: TaskState.CANCELLED,
    Outcome.UNKNOWN: TaskState.LOST,
}


def size_of(draft: DraftEntry) -> int:
    """Return about how many bytes the entry's row takes."""
    texts = len(draft.hidden) + sum(map(len, draft.carried.values))
    return _ROW_BYTES + len(exact_json.encode(draft.details)) + texts


def starting(
    details: dict[str, Any], undo: bool, input: CallInput, shown_json: str | None
) -> DraftEntry:
    if shown_json is not None:
        details["input"] = exact_json.decode(shown_json)
    hidden = "" if shown_json == input.json else input.json
    return DraftEntry(
        Type.COMPENSATION if undo else Type.TASK_START, details, hidden, input.carried
    )


def standing_on_resolution(task: Task, progress: Progress) -> DraftEntry:
    """Start a task that makes no call, so that its generation stays as it is."""
    details = {"task_id": task.id, "generation": progress.generation, "tool_name": task.tool_name}
    return DraftEntry(Type.TASK_START, details | {"resolved": progress.resolved}, hidden="{}")


def guard(number: int, edge: Edge, holds: bool) -> DraftEntry:
    ends = {"source": edge.source, "target": edge.target}
    return DraftEntry(
        Type.GUARD_EVAL, {"edge": number, **ends, "guard": edge.guard, "holds": holds}
    )


def approval(task_id: str, view: CallView) -> DraftEntry:
    asked = view.call.approval
    assert asked
    details = {"task_id": task_id, "allow": asked.decision == "approve", "reason": asked.reason}
    if view.call.state is CallState.AWAITING_APPROVAL:
        return DraftEntry(Type.POLICY_PRE, details | {"awaiting": True})
    return DraftEntry(Type.POLICY_PRE, details | {"decided_by": asked.decided_by})


def verdicts(task_id: str, view: CallView) -> list[DraftEntry]:
    """Return the entries for the policy's decisions on a call that has ended."""
    result = view.result
    assert result
    denial = result.error.message if result.error and result.error.kind is ErrorKind.DENIED else ""
    allowed, denied = {"task_id": task_id, "allow": True}, {"task_id": task_id, "allow": False}
    if result.effect is not Effect.APPLIED:
        if denial:
            return [DraftEntry(Type.POLICY_PRE, denied | {"reason": denial})]
        return [DraftEntry(Type.POLICY_PRE, allowed)] if view.call.attempt else []
    after = denied | {"reason": denial} if denial else allowed
    return [DraftEntry(Type.POLICY_PRE, allowed), DraftEntry(Type.POLICY_POST, after)]


def ending(
    task_id: str, view: CallView, narrative: Sequence[str], undone: TaskState | None
) -> DraftEntry:
    """`undone` is the verdict on a compensation, and None for a task's own call."""
    result = view.result
    assert result
    state = undone or _TASK_STATES.get(result.outcome, TaskState.FAILED)
    details: dict[str, Any] = {"task_id": task_id, "state": state, "effect": result.effect}
    if result.error and state is not TaskState.COMPENSATED:
        details["error"] = capped(result.error.message, KIB)
    if 0 < len(result.output_json) <= SMALL:
        details["output_json"] = result.output_json
    if narrative:
        details["narrative"] = narrative
    return DraftEntry(Type.COMPENSATION if undone else Type.TASK_END, details)


def mark_for_rollback(ending: DraftEntry, task: Task, *, is_in_doubt: bool) -> None:
    """Say what a rollback is to make of a task that has not succeeded."""
    details = ending.details
    has_acted = details["effect"] is Effect.APPLIED
    if has_acted and task.compensation and details["state"] is TaskState.FAILED:
        details["undo"] = True
    if is_in_doubt:
        details["in_doubt"] = True


def never_made(task_id: str, why: str, undone: TaskState | None) -> DraftEntry:
    state = undone or TaskState.FAILED
    details = {"task_id": task_id, "state": state, "effect": Effect.NONE, "error": why}
    return DraftEntry(Type.COMPENSATION if undone else Type.TASK_END, details)


def withdrawn(task_id: str) -> DraftEntry:
    """The run stopped while the task was waiting for room to make its call."""
    why = "The run stopped before the call was made."
    details = {"task_id": task_id, "state": TaskState.CANCELLED, "effect": Effect.NONE}
    return DraftEntry(Type.TASK_END, details | {"error": why})


def lost_in_restore(task_id: str, undo: bool) -> DraftEntry:
    why = "The backup that the store was restored from lacks this call, which may have been made."
    details = {"task_id": task_id, "state": TaskState.LOST, "effect": Effect.POSSIBLE, "error": why}
    return DraftEntry(Type.COMPENSATION if undo else Type.TASK_END, details)


def correction(task_id: str, state: TaskState) -> DraftEntry:
    """Replace the verdict on a compensation that has ended."""
    effect = Effect.APPLIED if state is TaskState.COMPENSATED else Effect.POSSIBLE
    return DraftEntry(Type.COMPENSATION, {"task_id": task_id, "state": state, "effect": effect})


def error(message: str, *, cancelled: bool = False) -> DraftEntry:
    return DraftEntry(Type.ERROR, {"message": capped(message, SMALL), "cancelled": cancelled})

"""Converts plans and runs to and from their protobuf messages."""

from msgspec.structs import replace

from toolkernel._shared import wire
from toolkernel._shared.plans import (
    Checkpoint,
    Compensation,
    Edge,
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
from toolkernel._shared.value import message_from, value_from
from toolkernel.v1 import call_pb2
from toolkernel.v1 import plan_pb2 as pb

RUN_STATES = wire.EnumMap(RunState, pb.RunState, "RUN_STATE_")
_TASK_STATES = wire.EnumMap(TaskState, pb.TaskState, "TASK_STATE_")
_ENTRY_TYPES = wire.EnumMap(LedgerEntryType, pb.LedgerEntryType, "LEDGER_ENTRY_TYPE_")
_JOINS = wire.EnumMap(Join, pb.Join, "JOIN_")


def plan_message(plan: Plan) -> pb.Plan:
    return pb.Plan(
        id=plan.id, tasks=map(_task_message, plan.tasks), edges=map(_edge_message, plan.edges)
    )


def _task_message(task: Task) -> pb.Task:
    undo = task.compensation and message_from(task.compensation, pb.Compensation)
    join = _JOINS.number[task.join]
    message = message_from(task, pb.Task, join=join, compensation=undo, retry=None, timeout=None)
    if task.retry:
        wire.write_retry(message.retry, task.retry)
    if task.timeout is not None:
        wire.write_seconds(message.timeout, task.timeout)
    return message


def _read_task(message: pb.Task) -> Task:
    has = message.HasField
    return value_from(
        message,
        Task,
        retry=wire.read_retry(message.retry) if has("retry") else None,
        timeout=wire.read_seconds(message.timeout) if has("timeout") else None,
        join=_JOINS.member.get(message.join, Join.ALL),
        compensation=value_from(message.compensation, Compensation)
        if has("compensation")
        else None,
    )


def _edge_message(edge: Edge) -> pb.Edge:
    return pb.Edge(source=edge.source, target=edge.target, guard=edge.guard, on_error=edge.on_error)


def _read_edge(edge: pb.Edge) -> Edge:
    return Edge(source=edge.source, target=edge.target, guard=edge.guard, on_error=edge.on_error)


def status_message(status: TaskStatus) -> pb.TaskStatus:
    state, edges = _TASK_STATES.number[status.state], map(_edge_message, status.edges)
    call = status.call and message_from(status.call, call_pb2.CallRef)
    return message_from(status, pb.TaskStatus, state=state, call=call, edges=edges)


def _read_status(message: pb.TaskStatus) -> TaskStatus:
    return value_from(
        message,
        TaskStatus,
        state=_TASK_STATES.member[message.state],
        call=wire.read_ref(message.call) if message.call.id else None,
        narrative=tuple(message.narrative),
        edges=tuple(map(_read_edge, message.edges)),
    )


def summary_message(run: RunSummary) -> pb.RunSummary:
    state = run.state and RUN_STATES.number[run.state]
    erasure = run.erasure and message_from(run.erasure, call_pb2.Erasure)
    return message_from(run, pb.RunSummary, state=state, erasure=erasure)


def read_summary(message: pb.RunSummary) -> RunSummary:
    return value_from(
        message,
        RunSummary,
        state=RUN_STATES.member.get(message.state),
        created_at=wire.read_time(message.created_at),
        ended_at=wire.read_time(message.ended_at) if message.HasField("ended_at") else None,
        erasure=wire.read_erasure(message.erasure) if message.HasField("erasure") else None,
    )


def read_run(pages: list[pb.Run]) -> Run:
    tasks: dict[str, TaskStatus] = {}
    for status in (_read_status(task) for page in pages for task in page.tasks):
        if before := tasks.get(status.task_id):  # The task's edges did not fit in one page.
            status = replace(status, edges=before.edges + status.edges)
        tasks[status.task_id] = status
    state = RUN_STATES.member[pages[0].state]
    return value_from(pages[0], Run, state=state, tasks=tuple(tasks.values()))


def entry_message(entry: LedgerEntry) -> pb.LedgerEntry:
    return message_from(entry, pb.LedgerEntry, type=_ENTRY_TYPES.number[entry.type])


def read_entry(message: pb.LedgerEntry) -> LedgerEntry:
    type, timestamp = _ENTRY_TYPES.member[message.type], wire.read_time(message.timestamp)
    return value_from(message, LedgerEntry, type=type, timestamp=timestamp)


def checkpoint_message(checkpoint: Checkpoint) -> pb.Checkpoint:
    return message_from(checkpoint, pb.Checkpoint)


def read_checkpoint(message: pb.Checkpoint) -> Checkpoint:
    return value_from(message, Checkpoint, created_at=wire.read_time(message.created_at))

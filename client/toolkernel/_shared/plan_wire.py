"""Converts plans and runs to and from their protobuf messages."""

from msgspec.structs import replace

from toolkernel._shared.plans import (
    CallRef,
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
from toolkernel._shared.wire import (
    EnumMap,
    read_erasure,
    read_retry,
    read_seconds,
    read_time,
    write_erasure,
    write_retry,
    write_seconds,
    write_time,
)
from toolkernel.v1 import call_pb2
from toolkernel.v1 import plan_pb2 as pb

RUN_STATES = EnumMap(RunState, pb.RunState, "RUN_STATE_")
_TASK_STATES = EnumMap(TaskState, pb.TaskState, "TASK_STATE_")
_ENTRY_TYPES = EnumMap(LedgerEntryType, pb.LedgerEntryType, "LEDGER_ENTRY_TYPE_")
_JOINS = EnumMap(Join, pb.Join, "JOIN_")


def plan_message(plan: Plan) -> pb.Plan:
    return pb.Plan(
        id=plan.id, tasks=map(_task_message, plan.tasks), edges=map(_edge_message, plan.edges)
    )


def _task_message(task: Task) -> pb.Task:
    message = pb.Task(
        id=task.id,
        tool_name=task.tool_name,
        input_json=task.input_json,
        input_from=task.input_from,
        title=task.title,
        objective=task.objective,
        success_criteria=task.success_criteria,
        metadata=task.metadata,
        verify=task.verify,
        join=_JOINS.number[task.join],
    )
    if task.retry:
        write_retry(message.retry, task.retry)
    if task.timeout is not None:
        write_seconds(message.timeout, task.timeout)
    if undo := task.compensation:
        message.compensation.CopyFrom(
            pb.Compensation(
                tool_name=undo.tool_name, input_json=undo.input_json, input_from=undo.input_from
            )
        )
    return message


def _read_task(message: pb.Task) -> Task:
    compensation = None
    if message.HasField("compensation"):
        undo = message.compensation
        compensation = Compensation(
            tool_name=undo.tool_name, input_json=undo.input_json, input_from=undo.input_from
        )
    return Task(
        id=message.id,
        tool_name=message.tool_name,
        input_json=message.input_json,
        input_from=message.input_from,
        title=message.title,
        objective=message.objective,
        success_criteria=message.success_criteria,
        metadata=message.metadata,
        retry=read_retry(message.retry) if message.HasField("retry") else None,
        timeout=read_seconds(message.timeout) if message.HasField("timeout") else None,
        verify=message.verify,
        join=_JOINS.member.get(message.join, Join.ALL),
        compensation=compensation,
    )


def _edge_message(edge: Edge) -> pb.Edge:
    return pb.Edge(source=edge.source, target=edge.target, guard=edge.guard, on_error=edge.on_error)


def _read_edge(edge: pb.Edge) -> Edge:
    return Edge(source=edge.source, target=edge.target, guard=edge.guard, on_error=edge.on_error)


def status_message(status: TaskStatus) -> pb.TaskStatus:
    call = status.call
    return pb.TaskStatus(
        task_id=status.task_id,
        state=_TASK_STATES.number[status.state],
        call=call_pb2.CallRef(id=call.id, session_id=call.session_id, turn=call.turn)
        if call
        else None,
        output_json=status.output_json,
        error=status.error,
        narrative=status.narrative,
        title=status.title,
        edges=map(_edge_message, status.edges),
    )


def _read_status(message: pb.TaskStatus) -> TaskStatus:
    call = message.call
    return TaskStatus(
        task_id=message.task_id,
        state=_TASK_STATES.member[message.state],
        title=message.title,
        call=CallRef(id=call.id, session_id=call.session_id, turn=call.turn) if call.id else None,
        output_json=message.output_json,
        error=message.error,
        narrative=tuple(message.narrative),
        edges=tuple(map(_read_edge, message.edges)),
    )


def summary_message(run: RunSummary) -> pb.RunSummary:
    message = pb.RunSummary(run_id=run.run_id, session_id=run.session_id, plan_id=run.plan_id)
    write_time(message.created_at, run.created_at)
    if run.state:
        message.state = RUN_STATES.number[run.state]
    if run.ended_at:
        write_time(message.ended_at, run.ended_at)
    if run.erasure:
        write_erasure(message.erasure, run.erasure)
    return message


def read_summary(message: pb.RunSummary) -> RunSummary:
    return RunSummary(
        run_id=message.run_id,
        session_id=message.session_id,
        state=RUN_STATES.member.get(message.state),
        plan_id=message.plan_id,
        created_at=read_time(message.created_at),
        ended_at=read_time(message.ended_at) if message.HasField("ended_at") else None,
        erasure=read_erasure(message.erasure) if message.HasField("erasure") else None,
    )


def read_run(pages: list[pb.Run]) -> Run:
    tasks: dict[str, TaskStatus] = {}
    for status in (_read_status(task) for page in pages for task in page.tasks):
        if before := tasks.get(status.task_id):  # The task's edges did not fit in one page.
            status = replace(status, edges=before.edges + status.edges)
        tasks[status.task_id] = status
    return Run(
        run_id=pages[0].run_id,
        state=RUN_STATES.member[pages[0].state],
        error=pages[0].error,
        tasks=tuple(tasks.values()),
        resumes=pages[0].resumes,
    )


def entry_message(entry: LedgerEntry) -> pb.LedgerEntry:
    message = pb.LedgerEntry(
        index=entry.index,
        type=_ENTRY_TYPES.number[entry.type],
        details_json=entry.details_json,
        digest=entry.digest,
    )
    write_time(message.timestamp, entry.timestamp)
    return message


def read_entry(message: pb.LedgerEntry) -> LedgerEntry:
    return LedgerEntry(
        index=message.index,
        type=_ENTRY_TYPES.member[message.type],
        timestamp=read_time(message.timestamp),
        details_json=message.details_json,
        digest=message.digest,
    )


def checkpoint_message(checkpoint: Checkpoint) -> pb.Checkpoint:
    message = pb.Checkpoint(id=checkpoint.id, ledger_index=checkpoint.ledger_index)
    write_time(message.created_at, checkpoint.created_at)
    return message


def read_checkpoint(message: pb.Checkpoint) -> Checkpoint:
    created_at = read_time(message.created_at)
    return Checkpoint(id=message.id, ledger_index=message.ledger_index, created_at=created_at)

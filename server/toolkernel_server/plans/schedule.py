"""Works out a run's state and its next step from its plan and its ledger, without any I/O.

A driver asks `next_step` what to do, writes the answer as a ledger entry, and passes that entry to
`apply`. A reader, or a server that takes the run over, applies the stored entries in order and
arrives at the same state.

The schedule walks the graph from its roots. When a task ends and its guards have been evaluated,
each edge that leaves it is *settled*, as taken or not taken. A task becomes ready when its join is
satisfied. If all of its incoming edges settle and none is taken, it is skipped, which settles its
own edges in turn. After an error the walk stops, and once no call is under way, the tasks that
acted are compensated, the latest first, except for a failure that an edge has handled. A resume
resets the tasks that must run again and walks the graph anew, passing through the tasks whose
results are kept. A task whose call a person has resolved as a success is started like any other,
but takes that call's output and makes no new one.

These invariants hold:

- Only `apply` changes the run's state, and the same entries always give the same state.
- Entries that start a task or evaluate a guard come in the order that `next_step` gives. `apply`
  relies on that, so a change to the order would break the ledgers that are already stored.
- A task has at most one call under way, which is either its own or its compensation's.
- Once `error` is set, no task starts and no guard is evaluated until a resume.
- Compensations run one at a time, and none starts while a task is lost or in doubt, or while the
  ledger is behind.
- A failed task is undone, or stops the rollback, only if its entry says so. Earlier releases did
  neither, and their ledgers keep that meaning.
- The time to apply a ledger is about linear in its length, plus the plan's size for each resume.
- The inputs that it holds are limited in bytes, and so are the outputs for a driver, because either
  can add up to gigabytes.
"""

import heapq
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from math import inf
from typing import Any, NamedTuple

from toolkernel import Effect, Join, RunState, TaskState
from toolkernel import LedgerEntryType as Type
from toolkernel._shared import exact_json
from toolkernel_server.calls.request import Carried
from toolkernel_server.plans.graph import Graph
from toolkernel_server.store.runs import DraftEntry
from toolkernel_server.units import MIB

_LONG_ERROR = 4096
_MAX_HELD_INPUT_BYTES = MIB
_RUN_AGAIN = (TaskState.FAILED, TaskState.CANCELLED, TaskState.COMPENSATED, TaskState.LOST)
_RESULT_KEPT = (TaskState.SUCCEEDED, TaskState.FAILED, TaskState.COMPENSATION_FAILED)


class Evaluate(NamedTuple):
    edge: int


class Start(NamedTuple):
    task: int
    undo: bool = False


class CallInput(NamedTuple):
    json: str
    carried: Carried

    @property
    def size(self) -> int:
        return len(self.json) + sum(map(len, self.carried.values))


@dataclass(slots=True)
class Progress:
    """This is what the ledger has said so far about one task."""

    state: TaskState = TaskState.PENDING
    generation: int = 0
    undo_generation: int = 0
    undoing: bool = False
    """The task's latest call is its compensation."""
    resolved: int = 0
    """This is the latest generation whose call was resolved as a success, and taken as one."""
    stands_on_resolution: bool = False
    """The task's start takes its result from that call, and makes no new one."""
    has_output: bool = False
    handled: bool = False
    policy: dict[str, Any] | None = None
    ending: dict[str, Any] = field(default_factory=dict)
    error: str = ""

    @property
    def has_failed(self) -> bool:
        """Its own call has failed, whatever has become of its compensation."""
        return self.ending.get("state") == TaskState.FAILED

    @property
    def has_failed_after_acting(self) -> bool:
        """Its tool returned a success, and yet a resume would run it again."""
        has_ended_badly = self.has_failed or self.state in (TaskState.CANCELLED, TaskState.LOST)
        return has_ended_badly and self.ending["effect"] == Effect.APPLIED and not self.handled

    @property
    def is_undoable(self) -> bool:
        return self.has_output or ("undo" in self.ending and not self.handled)


class Schedule:
    def __init__(self, graph: Graph, max_concurrency: int, max_report_bytes: float = inf) -> None:
        self.graph = graph
        self.tasks = [Progress() for _ in graph.plan.tasks]
        self.under_way: dict[int, CallInput | int] = {}
        """Each task with an unfinished call maps to its input, or to that input's ledger index."""
        self.report_bytes = 0
        """The size of the tasks' outputs and narratives, which are there only to be shown."""
        self.awaiting: set[int] = set()
        self.error: str | None = None
        """Once it is set, no more tasks start."""
        self.cancelled = False
        self.must_stop = False
        """Running tools are to be cancelled, not waited for."""
        self.lost: set[int] = set()
        self.in_doubt: set[int] = set()
        """These tasks have not succeeded but may have acted, and no edge has handled that."""
        self.is_behind = False
        """The ledger was restored from a backup, so the run may have got further than it says."""
        self.resumes = 0
        self.standing_on_resolutions: set[int] = set()
        """The next start of each of these tasks takes the result that a person has recorded."""
        self._max_concurrency = max_concurrency
        self.max_report_bytes = max_report_bytes
        self._held_input_bytes = 0
        self._entries = 0
        self._guards: dict[int, bool] = {}
        self._to_undo: dict[int, None] = {}
        self._ever_undoable: list[int] = []
        self._begin()

    def next_step(self) -> Evaluate | Start | None:
        """None means that nothing is to be done until a call ends, if any is under way."""
        if self.error is None:
            if self._to_evaluate:  # Guards go first, since one may leave a failure unhandled.
                return Evaluate(self._to_evaluate[0])
            has_room = len(self.under_way) < self._max_concurrency
            return Start(self._ready[0]) if self._ready and has_room else None
        if self._to_undo and not (self.under_way or self._needs_a_person):
            return Start(next(reversed(self._to_undo)), undo=True)
        return None

    def next_guards(self, most: int) -> list[int]:
        """Return the edges that are to be evaluated next, unless one of them stops the run."""
        return list(islice(self._to_evaluate, most))

    @property
    def has_all_reports(self) -> bool:
        return self.report_bytes <= self.max_report_bytes

    @property
    def has_ended(self) -> bool:
        return not self.under_way and self.next_step() is None

    @property
    def state(self) -> RunState:
        if self.has_ended:
            if self.error is None:
                return RunState.SUCCEEDED
            is_clean = self.cancelled and not self._needs_a_person
            return RunState.CANCELLED if is_clean else RunState.FAILED
        if self.under_way and len(self.awaiting) == len(self.under_way) and not self.next_step():
            return RunState.AWAITING_APPROVAL
        only_undoing = all(self.tasks[task].undoing for task in self.under_way)
        return (
            RunState.COMPENSATING if self.error is not None and only_undoing else RunState.RUNNING
        )

    @property
    def explanation(self) -> str | None:
        """Return the error, and say so if a task's doubt has stopped the rollback."""
        if not (self.error and self.in_doubt and self._to_undo):
            return self.error
        id = self.graph.plan.tasks[min(self.in_doubt)].id
        return f"{self.error} The task {id!r} may have taken effect, so the rollback has stopped."

    @property
    def _needs_a_person(self) -> bool:
        return bool(self.lost or self.in_doubt or self.is_behind)

    def shows_output(self, task: int) -> bool:
        """Tell whether expressions see the task's output. A compensation may need a failure's."""
        progress = self.tasks[task]
        return progress.has_output or (self.error is not None and progress.is_undoable)

    def apply(self, draft: DraftEntry) -> None:
        self._entries += 1
        details = draft.details
        task = self.graph.position.get(details.get("task_id", ""), -1)
        match draft.type:
            case Type.TASK_START:
                heapq.heappop(self._ready)
                self.standing_on_resolutions.discard(task)
                self.in_doubt.discard(task)
                earlier = self.tasks[task]
                self.tasks[task] = Progress(
                    TaskState.RUNNING,
                    details["generation"],
                    earlier.undo_generation,
                    resolved=earlier.resolved,
                    stands_on_resolution="resolved" in details,
                )
                self._add_call(task, input_in(draft))
            case Type.POLICY_PRE | Type.POLICY_POST:
                self._apply_verdict(task, details)
            case Type.TASK_END:
                self._end(task, details)
            case Type.GUARD_EVAL:
                edge = self._to_evaluate.popleft()
                self._guards[edge] = details["holds"]
                self._leave(self.graph.position[self.graph.plan.edges[edge].source])
                self._propagate()
            case Type.COMPENSATION:
                self._undo(task, draft)
            case Type.ERROR:
                self.must_stop |= details["cancelled"]
                if self.error is None:
                    self.error, self.cancelled = details["message"], details["cancelled"]
                elif "restored" in details:
                    self.error += f" {details['message']}"
                self.is_behind |= "restored" in details
            case Type.PLAN_SELECTED if details.get("resumed"):
                self._resume(details.get("resolved", {}), details.get("in_doubt", ()))

    def _begin(self) -> None:
        """Walk the graph from its roots. A task whose result is kept does not run again."""
        self._unsettled = [len(edges) for edges in self.graph.entering]
        self._has_taken_edge = [False] * len(self.tasks)
        self._unknown_guards: dict[int, int] = {}
        self._to_evaluate: deque[int] = deque()
        self._settled: deque[tuple[int, bool]] = deque()
        self._ready: list[int] = []
        for task, edges in enumerate(self.graph.entering):
            if not edges:
                self._reach(task)
        self._propagate()

    def _reach(self, task: int) -> None:
        if self.tasks[task].state in _RESULT_KEPT:
            self._leave(task)
        else:
            heapq.heappush(self._ready, task)

    def _leave(self, task: int) -> None:
        """Settle an ended task's edges, once all the guards that matter are known."""
        progress, edges = self.tasks[task], self.graph.plan.edges
        failed = progress.state is TaskState.FAILED
        if task in self._unknown_guards:
            self._unknown_guards[task] -= 1
        else:
            open_edges = (n for n in self.graph.leaving[task] if edges[n].on_error == failed)
            unknown = [n for n in open_edges if edges[n].guard and n not in self._guards]
            self._unknown_guards[task] = len(unknown)
            self._to_evaluate += unknown
        if self._unknown_guards[task]:
            return
        outcomes = [
            (number, edges[number].on_error == failed and self._guards.get(number, True))
            for number in self.graph.leaving[task]
        ]
        progress.handled = failed and any(taken for _, taken in outcomes)
        if failed and not progress.handled:
            self._halt(task, "failed")
            return
        if progress.handled:  # Whatever the task did is now its handler's to undo.
            self._to_undo.pop(task, None)
            self.in_doubt.discard(task)
        self._settled += outcomes

    def _propagate(self) -> None:
        while self._settled:
            number, taken = self._settled.popleft()
            task = self.graph.position[self.graph.plan.edges[number].target]
            is_first_taken = taken and not self._has_taken_edge[task]
            self._has_taken_edge[task] |= taken
            self._unsettled[task] -= 1
            all_settled = not self._unsettled[task]
            if all_settled and not self._has_taken_edge[task]:
                if self.tasks[task].state is TaskState.PENDING:
                    self.tasks[task].state = TaskState.SKIPPED
                self._settled += [(edge, False) for edge in self.graph.leaving[task]]
            elif is_first_taken if self.graph.plan.tasks[task].join is Join.ANY else all_settled:
                self._reach(task)

    def _add_call(self, task: int, input: CallInput) -> None:
        if self._held_input_bytes + input.size > _MAX_HELD_INPUT_BYTES:
            self.under_way[task] = self._entries
        else:
            self.under_way[task] = input
            self._held_input_bytes += input.size

    def _remove_call(self, task: int) -> None:
        if isinstance(input := self.under_way.pop(task, None), CallInput):
            self._held_input_bytes -= input.size

    def _reported(self, ending: dict[str, Any]) -> dict[str, Any]:
        """Return a call's ending, without its output and narrative once those pass the limit."""
        self.report_bytes += len(ending.get("output_json", ""))
        self.report_bytes += sum(map(len, ending.get("narrative", ())))
        if self.has_all_reports:
            return ending
        return {key: ending[key] for key in ending.keys() - {"output_json", "narrative"}}

    def _apply_verdict(self, task: int, details: dict[str, Any]) -> None:
        (self.awaiting.add if details.get("awaiting") else self.awaiting.discard)(task)
        if not self.tasks[task].undoing:
            self.tasks[task].policy = {
                "allow": details["allow"],
                "reason": details.get("reason", ""),
            }

    def _end(self, task: int, details: dict[str, Any]) -> None:
        progress = self.tasks[task]
        self._remove_call(task)
        self.awaiting.discard(task)
        progress.state, progress.ending = TaskState(details["state"]), self._reported(details)
        progress.error = details.get("error", "")
        # A cancel that came too late to stop the tool leaves as much to undo as a success.
        too_late = progress.state is TaskState.CANCELLED and details.get("effect") == "applied"
        progress.has_output = too_late or progress.state is TaskState.SUCCEEDED
        if progress.is_undoable and self.graph.plan.tasks[task].compensation:
            self._to_undo[task] = None
            self._ever_undoable.append(task)
        if "in_doubt" in details:
            self.in_doubt.add(task)
        if progress.state is TaskState.LOST:
            self.lost.add(task)
            self._halt(task, "is lost")
        elif progress.state is TaskState.CANCELLED:
            self.cancelled |= self.error is None
            self._halt(task, "was cancelled")
        elif self.error is None:
            self._leave(task)
            self._propagate()

    def _undo(self, task: int, draft: DraftEntry) -> None:
        progress, details = self.tasks[task], draft.details
        if task == next(reversed(self._to_undo), None):
            self._to_undo.popitem()
        if "state" not in details:
            progress.undoing, progress.undo_generation = True, details["generation"]
            self._add_call(task, input_in(draft))
            return
        self._remove_call(task)  # It has no call if its input could not be worked out.
        self.awaiting.discard(task)
        own_error = progress.ending.get("error", "") if progress.has_failed else ""
        progress.state = TaskState(details["state"])
        progress.error = details.get("error", own_error)
        narrative = [
            *progress.ending.get("narrative", ()),
            *self._reported(details).get("narrative", ()),
        ]
        progress.ending = {**progress.ending, "narrative": narrative}
        (self.lost.add if progress.state is TaskState.LOST else self.lost.discard)(task)
        if progress.state is not TaskState.COMPENSATED and len(self.error or "") < _LONG_ERROR:
            self.error = f"{self.error} The task {details['task_id']!r} may not have been undone."

    def _halt(self, task: int, how: str) -> None:
        if self.error is None:
            self.error = (
                f"The task {self.graph.plan.tasks[task].id!r} {how}: {self.tasks[task].error}"
            )

    def _resume(self, resolved: dict[str, int], in_doubt: Iterable[str]) -> None:
        """`resolved` has the generation of the call that each of these tasks is to stand on."""
        self.resumes += 1
        self.is_behind = False
        for id, generation in resolved.items():
            self.standing_on_resolutions.add(task := self.graph.position[id])
            self.tasks[task].resolved = generation
        half_undone = [task for task in self.lost if self.tasks[task].undoing]
        self.lost.clear()
        for task in half_undone:  # Its success may still stand, so it cannot simply run again.
            progress = self.tasks[task]
            progress.state = TaskState.FAILED if progress.has_failed else TaskState.SUCCEEDED
            self._to_undo[task] = None
        if half_undone:
            return
        self.error, self.cancelled, self.must_stop = None, False, False
        self.in_doubt = {self.graph.position[id] for id in in_doubt}
        for task, was in enumerate(self.tasks):
            runs_again = (was.state in _RUN_AGAIN or was.has_failed) and not was.handled
            if runs_again or was.state is TaskState.SKIPPED:
                self.tasks[task] = Progress(
                    TaskState.PENDING, was.generation, was.undo_generation, resolved=was.resolved
                )
                for edge in self.graph.leaving[task]:
                    self._guards.pop(edge, None)
        latest_first = dict.fromkeys(reversed(self._ever_undoable))
        self._to_undo = {n: None for n in reversed(latest_first) if self.tasks[n].has_output}
        self._begin()


def input_in(draft: DraftEntry) -> CallInput:
    text = draft.hidden or exact_json.encode(draft.details["input"]).decode()
    return CallInput(text, draft.carried)

"""A call's attempts, and the faults that could have cut each one short.

A fault explains something only for an attempt that ran on the replica that it struck, and only
while it lasted. The replica that ran an attempt is the one that wrote its TOOL_STARTED.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from soak.history import Call, Fault, FaultKind, History, Report, time_of
from soak.tools import Step
from toolkernel import Event, ToolProgress, ToolReconciling, ToolStarted

MAX_RECOVERIES = 3
LEASE_FAULTS = frozenset(
    {FaultKind.FREEZE, FaultKind.STALL, FaultKind.CRASH_POSTGRES, FaultKind.CUT_OFF_DATABASE}
)
_ENDS_THE_SERVER = frozenset({FaultKind.KILL_SERVER, FaultKind.RESTART_SERVER})
# A replica doubts its lease after 70% of it, and may have last renewed 10% before the fault.
_SHORTEST_DOUBT = 0.6
_TIMER_ROUNDING = 0.005
_STEPS_OF_THE_TOOL = (Step.ACTED, Step.DECLINED, Step.BUSY, Step.RETURNED, Step.RAISED)


@dataclass
class Attempt:
    history: History
    call: Call
    started: Event
    questions: list[Event] = field(default_factory=list)
    """These are its TOOL_RECONCILING events."""
    settled: Event = field(init=False)
    """This event queued the call again, or ended it."""

    @property
    def ended(self) -> Event:
        return self.questions[0] if self.questions else self.settled

    @property
    def replica(self) -> str:
        return self.history.writer_of(self.call, self.started)

    @property
    def deadline(self) -> float:
        return time_of(self.started) + (self.call.sent.timeout or float("inf")) - _TIMER_ROUNDING

    @property
    def lands_by(self) -> float:
        """Return when the last request of a dead attempt has arrived, if its tool got the call."""
        if self.history.dispatches is None:
            return self.deadline
        key = (self.call.name.mark, self.started.call.attempt)
        dispatched = self.history.dispatches.get(key, -float("inf"))
        return dispatched + self.deadline - time_of(self.started)

    @property
    def ran_past_its_timeout(self) -> bool:
        return time_of(self.ended) >= self.deadline

    @property
    def reports(self) -> list[Report]:
        began, ended = time_of(self.started), time_of(self.ended)
        return [
            each for each in self.call.reported(*_STEPS_OF_THE_TOOL) if began <= each.at <= ended
        ]

    @property
    def is_idempotent(self) -> bool:
        """This goes by the version of the tool that ran, whatever has been loaded since."""
        versions = [report.is_idempotent for report in self.reports]
        return self.call.tool.is_idempotent and False not in versions

    @property
    def faults(self) -> set[FaultKind]:
        return {fault.kind for fault in self._server_faults}

    @property
    def has_lost_its_server(self) -> bool:
        return bool(self._server_faults)

    @property
    def has_lost_its_worker(self) -> bool:
        faults = _during(self.history, self.replica, time_of(self.started), time_of(self.ended))
        kinds = (fault.kind for fault in faults)
        return self.call.tool.is_in_a_worker and FaultKind.KILL_WORKER in kinds

    @property
    def is_lost(self) -> bool:
        return self.has_lost_its_server or self.has_lost_its_worker

    @property
    def is_inherited(self) -> bool:
        """Return whether its end was surely written by another server than its start."""
        return self.history.writer_of(self.call, self.ended) != self.replica or any(
            fault.kind in _ENDS_THE_SERVER and fault.ended < time_of(self.ended)
            for fault in self._server_faults
        )

    @cached_property
    def _server_faults(self) -> list[Fault]:
        return server_faults(self.history, self.replica, time_of(self.started), time_of(self.ended))


def attempts_of(history: History, call: Call) -> Iterator[Attempt]:
    """Yield each attempt that has been settled."""
    attempt = None
    for event in call.events:
        if isinstance(event, ToolStarted):
            attempt = Attempt(history, call, event)
        elif attempt and isinstance(event, ToolReconciling):
            attempt.questions.append(event)
        elif attempt and not isinstance(event, ToolProgress):
            attempt.settled = event
            yield attempt
            attempt = None


def last_attempt(history: History, call: Call) -> Attempt | None:
    """Return the attempt that ended the call, unless the call ended while it waited."""
    return next((each for each in attempts_of(history, call) if each.settled is call.ending), None)


def server_faults(history: History, replica: str, began: float, ended: float) -> list[Fault]:
    """Return the faults that could have taken its work from a replica between these times."""
    shortest = history.lease * _SHORTEST_DOUBT if history.lease else float("inf")
    return [
        fault
        for fault in _during(history, replica, began, ended)
        if fault.kind in _ENDS_THE_SERVER
        or (fault.kind in LEASE_FAULTS and fault.ended - fault.began >= shortest)
    ]


def _during(history: History, replica: str, began: float, ended: float) -> Iterator[Fault]:
    for fault in history.faults:
        if fault.began <= ended and began <= fault.ended and fault.struck(replica):
            yield fault

"""What was seen of the servers from outside. The checkers read nothing else.

A mark is "TENANT:ID". Each call carries its mark in its input, so that its tool can name it. A
resume gives a task's call the same mark and the next negative turn, so a call's name has both.
A model's repeats have one input, which carries the mark of their order: see `tools.own_mark`.
Times are seconds since 1970, on the one clock that the harness, the servers and the tools share.
"""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum, auto
from functools import cached_property
from typing import NamedTuple

from soak.tools import TOOLS, Step, Traits
from toolkernel import (
    Effect,
    ErrorKind,
    Event,
    EventKind,
    Resolution,
    Run,
    ToolCall,
    ToolFinished,
    ToolResult,
)

POSTED_TENANT = "acme"
POSTED_KINDS = (EventKind.TOOL_RECONCILING, EventKind.TOOL_TIMED_OUT, EventKind.TOOL_LOST)


class CallName(NamedTuple):
    mark: str
    turn: int = 0

    def __str__(self) -> str:
        return f"{self.mark} (turn {self.turn})" if self.turn else self.mark


class Sent(NamedTuple):
    """The options of a call that was sent, or that a plan may make."""

    tool_name: str
    attempts: int = 1
    timeout: float | None = None
    run: str = ""
    """For a task or a compensation, this is the mark of its run."""
    order: str = ""
    """For a model's call, this is the mark of its order."""


@dataclass
class Try:
    """A model's call. It is sent once, and may never be answered or even recorded."""

    mark: str
    effect: Effect | None = None
    """The model was told this, if it got an answer."""
    noticed: float = math.inf
    """By this time, the call's replica knew that the model had gone, or had stopped serving."""


@dataclass
class Finding:
    """An operator's request to resolve a model's call."""

    effect: Effect
    answered: float = math.inf


class Review(NamedTuple):
    """How a model's call was listed, once all the calls of its order had ended."""

    resolution: Resolution | None
    is_unresolved: bool


class Report(NamedTuple):
    """A tool's own word on what it did, which does not pass through the kernel."""

    mark: str
    turn: int
    step: Step
    idempotency_key: str
    pid: int
    at: float
    is_idempotent: bool | None = None
    """A tool says this of the version that ran, if a reload can change it."""


@dataclass
class Cancel:
    """A request to stop a call or a run. It may have named the call's turn or session."""

    sent: float
    is_remembered: bool = True
    """A cancel of a whole session is not, so it leaves alone the calls that arrive after it."""
    answered: float = math.inf
    has_reached: bool = False
    """It named the call by its id, and the answer counted the call."""


@dataclass
class Outage:
    """A time for which an operator has switched a tool off, in one scope."""

    tenant: str
    tool_name: str
    disable_sent: float
    disable_answered: float = math.inf
    enable_sent: float = math.inf
    enable_answered: float = math.inf


class SentBatch(NamedTuple):
    marks: list[str]
    max_concurrency: int = 0
    fail_fast: bool = False
    attached: frozenset[str] = frozenset()
    """These calls were recorded before the batch was sent."""


class Resume(NamedTuple):
    run: str
    before: Run
    retry_lost: bool
    refused: bool
    at: float


class Operated(NamedTuple):
    """An ended call, and what an operator has done to it."""

    mark: str
    result: ToolResult
    resolution: Effect | None
    is_erased: bool
    output: bytes = b""
    """This is its live output, as it was followed while the call ran."""


class Replay(NamedTuple):
    """What the servers later had of such a call."""

    operated: Operated
    result: ToolResult | None
    call: ToolCall
    output: bytes = b""


class SwitchedCall(NamedTuple):
    """A call that was sent after its tool had been switched off or on."""

    mark: str
    is_disabled: bool
    result: ToolResult


class FaultKind(StrEnum):
    KILL_SERVER = auto()
    RESTART_SERVER = auto()
    KILL_WORKER = auto()
    FREEZE = auto()
    CRASH_POSTGRES = auto()
    FILL_THE_DISK = auto()
    RELOAD = auto()
    CUT_OFF_CLIENTS = auto()
    CUT_OFF_DATABASE = auto()
    STALL = auto()
    """The machine held up the harness itself for long enough to put a lease in doubt."""


class Fault(NamedTuple):
    kind: FaultKind
    began: float
    ended: float
    """After this, the fault can cut no attempt short."""
    recovered: float
    """By this time, every replica had answered a call again."""
    replica: str = ""
    """It is empty if the fault struck every replica."""

    def struck(self, replica: str) -> bool:
        return self.replica in ("", replica)


class Probe(NamedTuple):
    """A timed call to an async tool that needs no slot."""

    sent: float
    answered: float
    machine_delay: float
    """For this many of those seconds, the machine held up the server, the disk or the harness."""
    replica: str = ""


class McpAnswer(NamedTuple):
    mark: str
    outcome: str
    effect: str
    content: str


class Usage(NamedTuple):
    """What a server held at one time."""

    at: float
    mebibytes: float
    descriptors: int
    processes: int


class Reread(NamedTuple):
    """A read of a tenant's log from an old cursor, after the last call has ended."""

    tenant: str
    after: int
    events: list[Event] | None
    """None stands for OUT_OF_RANGE."""
    prunable_before: float
    """A call that ended before this time may have been pruned."""


@dataclass
class Call:
    """All that is known of one call."""

    name: CallName
    sent: Sent
    tool: Traits
    events: list[Event] = field(default_factory=list)
    reports: list[Report] = field(default_factory=list)

    @property
    def tenant(self) -> str:
        return self.name.mark.partition(":")[0]

    @property
    def ending(self) -> ToolFinished | None:
        return next((event for event in self.events if isinstance(event, ToolFinished)), None)

    @property
    def result(self) -> ToolResult | None:
        return self.ending.result if self.ending else None

    @property
    def tool_runs(self) -> list[Report]:
        return self.reported(Step.ACTED, Step.DECLINED, Step.BUSY)

    @property
    def never_reported(self) -> bool:
        """Whether the tool may have acted, and the server heard no success or failure from it."""
        result = self.result
        if not (result and result.error and result.effect is Effect.POSSIBLE):
            return False
        return not result.is_failure or result.error.kind is ErrorKind.UNHANDLED_ERROR

    @property
    def has_started(self) -> bool:
        return any(event.kind is EventKind.TOOL_STARTED for event in self.events)

    @property
    def has_borrowed(self) -> bool:
        """Whether a model's call has ended with an effect, though it never started."""
        has_an_effect = self.result is not None and self.result.effect is not Effect.NONE
        return bool(self.sent.order) and has_an_effect and not self.has_started

    @property
    def is_overruled(self) -> bool:
        """Whether the call acted, and ended as a timeout or a failure all the same."""
        result = self.result
        has_failed = result and result.error and not result.is_cancelled
        return bool(has_failed and result and result.effect is Effect.APPLIED)

    def has_the_input_of(self, other: "Call") -> bool:
        return bool(self.events[0].call.input == other.events[0].call.input)

    def is_safe_to_repeat(self, run: Report) -> bool:
        if run.step is Step.BUSY:
            return True
        return self.tool.is_idempotent and run.is_idempotent is not False

    def reported(self, *steps: Step) -> list[Report]:
        return [report for report in self.reports if report.step in steps]


@dataclass
class History:
    tools: Mapping[str, Traits] = field(default_factory=lambda: TOOLS)
    lease: float | None = None
    """Only a store that replicas can share has leases."""
    secrets_timeout: float = 900
    skew: float = 0
    """Two replicas' clocks differ by at most this, and a stored deadline is by its writer's."""
    now: Callable[[], float] = time.time

    sent: dict[str, Sent] = field(default_factory=dict)
    arrivals: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    """These are the times at which a request for each call reached a server, where that is seen."""
    dispatches: dict[tuple[str, int], float] | None = None
    """Where that is seen, a tool got each (mark, attempt) at this time."""
    batches: list[SentBatch] = field(default_factory=list)
    answers: list[tuple[str, ToolResult]] = field(default_factory=list)
    mcp_answers: list[McpAnswer] = field(default_factory=list)
    transports: Counter[str] = field(default_factory=Counter)
    """This counts the answers that came over each transport."""
    errors: list[str] = field(default_factory=list)
    """These are the errors that a quiet tenant's requests should not have met."""
    cancels: dict[CallName, list[Cancel]] = field(default_factory=lambda: defaultdict(list))
    outages: list[Outage] = field(default_factory=list)
    approvals: dict[str, float] = field(default_factory=dict)
    """This has the time at which an approval was first sent for each mark."""
    denials: set[str] = field(default_factory=set)
    secret: str = ""
    """Every secret that was sent contains this text."""
    runs: dict[str, list[Run]] = field(default_factory=dict)
    """This has each run as it stood each time that it ended."""
    resumes: list[Resume] = field(default_factory=list)

    orders: dict[str, list[list[Try]]] = field(default_factory=dict)
    """Each order has its intents, and each intent has the calls that a model made for it."""
    replies: set[str] | None = None
    """Where that is seen, the replies to these marks left the kernel."""
    findings: dict[str, Finding] = field(default_factory=dict)
    reviews: dict[str, Review] = field(default_factory=dict)

    replays: list[Replay] = field(default_factory=list)
    switched: list[SwitchedCall] = field(default_factory=list)

    reports: list[Report] = field(default_factory=list)
    charges: Counter[str] = field(default_factory=Counter)
    """This counts the charges for each call to a tool that reports nothing."""
    posts: list[int] | None = None
    """If there is a webhook, it was posted the events with these sequences."""
    watched: dict[str, list[Event]] = field(default_factory=dict)
    """Each tenant's watcher got these events live, through every fault."""
    stored: dict[str, list[Event]] = field(default_factory=dict)
    """Each tenant's events were also read back from the store, before they could be pruned."""
    writers: dict[tuple[str, int], str] = field(default_factory=dict)
    """On a shared store, the database says which replica wrote each (tenant, sequence)."""
    servers: dict[int, str] = field(default_factory=dict)
    """This has the replica of each server, by its process id."""
    rereads: list[Reread] = field(default_factory=list)
    places_with_secret: list[str] = field(default_factory=list)
    """These files and tables of the servers hold the secret."""

    faults: list[Fault] = field(default_factory=list)
    probes: list[Probe] = field(default_factory=list)
    usage: dict[int, list[Usage]] = field(default_factory=dict)
    """This has the samples of each server, by its process id."""
    leftovers: dict[str, int] | None = None
    """If the store was left to prune everything, these tables still had so many rows."""
    exits: list[str] = field(default_factory=list)
    """Each entry describes a server that exited unasked, or failed to drain."""
    doomed: int = 0
    """This counts the processes that had to end with their call's timeout, or their server."""
    survivors: list[int] = field(default_factory=list)
    """These are the ones that did not."""

    def due_posts(self) -> list[int]:
        events = () if self.posts is None else self.stored[POSTED_TENANT]
        return [event.sequence for event in events if event.kind in POSTED_KINDS]

    def writer_of(self, call: Call, event: Event) -> str:
        return self.writers.get((call.tenant, event.sequence), "")

    def has_acted(self, mark: str) -> bool:
        """This goes by what has been seen so far."""
        acts = (each.mark for each in reversed(self.reports) if each.step is Step.ACTED)
        return self.charges[mark] > 0 or mark in acts

    def earlier(self, call: Call) -> Call | None:
        """Return the call in an ended call's `repeat_of`, if it is of its order and ended first."""
        named = call.ending and call.ending.call.repeat_of
        earlier = named and self.calls.get(CallName(f"{call.tenant}:{named.id}"))
        if not (earlier and earlier.ending and call.sent.order == earlier.sent.order != ""):
            return None
        return earlier if earlier.ending.sequence < call.events[-1].sequence else None

    def first_with_the_key(self, call: Call) -> Call:
        """A repeat that runs takes the key of the call in doubt, or overruled, that it names."""
        while call.has_started and (earlier := self.earlier(call)):
            if not (earlier.never_reported or earlier.is_overruled):
                break
            call = earlier
        return call

    def resolution_of(self, call: Call) -> Resolution | None:
        review = self.reviews.get(call.name.mark)
        return review.resolution if review else None

    @cached_property
    def calls(self) -> dict[CallName, Call]:
        """Index the finished history by call. A call that nobody sent is left out."""
        calls: dict[CallName, Call] = {}

        def call_of(mark: str, turn: int = 0) -> Call:
            # A caller gives each call an id of its own, so only a plan's turns tell calls apart.
            name, sent = CallName(mark, min(turn, 0)), self.sent[mark]
            if name not in calls:
                calls[name] = Call(name, sent, self.tools[sent.tool_name])
            return calls[name]

        for mark, sent in self.sent.items():
            if not sent.run:
                call_of(mark)
        for tenant, events in self.stored.items():
            for event in events:
                if (mark := f"{tenant}:{event.call.id}") in self.sent:
                    call_of(mark, event.call.turn).events.append(event)
        for report in self.reports:
            if report.mark in self.sent:
                call_of(report.mark, report.turn).reports.append(report)
        return calls

    @cached_property
    def batches_of(self) -> dict[str, list[SentBatch]]:
        found = defaultdict(list)
        for batch in self.batches:
            for mark in batch.marks:
                found[mark].append(batch)
        return found

    @cached_property
    def calls_of_runs(self) -> dict[str, list[Call]]:
        """Give each run's recorded calls, in the order in which they were recorded."""
        found = defaultdict(list)
        for call in self.calls.values():
            if call.sent.run and call.events:
                found[call.sent.run].append(call)
        return found


def time_of(event: Event) -> float:
    return event.timestamp.timestamp()

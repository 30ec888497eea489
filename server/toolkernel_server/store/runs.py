"""What the store keeps of a plan's run."""

from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple, Protocol

from toolkernel import (
    Checkpoint,
    ExecutionContext,
    Goal,
    LedgerEntry,
    LedgerEntryType,
    Plan,
    RunState,
    RunSummary,
)
from toolkernel._shared import exact_json
from toolkernel._shared.plans import digest_of
from toolkernel._shared.value import Value
from toolkernel_server.calls.request import NOTHING_CARRIED, Carried, Grant

RUN_HAS_STOPPED = "its run has stopped"
"""This is the reason for which the call of a task is cancelled."""


class RunKey(NamedTuple):
    scope: str
    run_id: str


class RunRequest(Value, frozen=True, kw_only=True):
    plan: Plan
    goal: Goal
    facts_json: str
    context: ExecutionContext
    max_concurrency: int
    checkpoint_interval: int
    # The run's calls need these facts about the caller long after the request has ended.
    grant: Grant
    capabilities: tuple[str, ...] | None
    trace: Mapping[str, str]


class DraftEntry(NamedTuple):
    """An entry that has no place in the ledger yet."""

    type: LedgerEntryType
    details: dict[str, Any]
    hidden: str = ""
    """This is a call's input, if `details` has it masked or leaves it out. No RPC shows it."""
    carried: Carried = NOTHING_CARRIED
    """These redacted values in that input came from other tasks. No RPC shows them either."""


class Entry(NamedTuple):
    public: LedgerEntry
    hidden: str
    carried: Carried

    def as_draft(self) -> DraftEntry:
        return DraftEntry(self.public.type, self.public.details, self.hidden, self.carried)


class LedgerHead(NamedTuple):
    """The end of a ledger."""

    size: int
    digest: str
    finished: bool
    is_erased: bool = False


class LedgerPage(NamedTuple):
    entries: list[Entry]
    head: LedgerHead


class RunFilter(NamedTuple):
    session_id: str = ""
    states: frozenset[RunState] = frozenset()
    before: tuple[int, str] | None = None
    """This is the time, in microseconds, and the id of the last run of the page before."""


class RunStore(Protocol):
    async def create(
        self, key: RunKey, request: RunRequest, first: DraftEntry, now: datetime
    ) -> bool:
        """Record a new run. Return False if the key is taken."""

    async def append(
        self,
        key: RunKey,
        entries: Sequence[Entry],
        checkpoints: Sequence[Checkpoint],
        state: RunState,
        ended_at: datetime | None,
    ) -> bool:
        """Add entries, or return False if the ledger does not end where they begin, or is erased.

        This server becomes the owner of a run that had ended.
        """

    async def cancel(self, key: RunKey, note: DraftEntry, now: datetime) -> None:
        """Add to an unfinished run's ledger, whoever owns it, and cancel its tasks' calls."""

    async def mark_ended(self, key: RunKey, size: int, state: RunState, now: datetime) -> None: ...

    async def page(self, scope: str, filter: RunFilter, limit: int) -> list[RunSummary]:
        """Return runs, newest first."""

    async def to_backfill(self) -> list[RunKey]:
        """Return the runs of formats 1 to 3 that have yet to be given a state and a plan's id."""

    async def backfill(
        self, key: RunKey, plan_id: str, state: RunState | None, corrections: Sequence[Entry]
    ) -> None: ...

    def orphans(self) -> AsyncIterator[list[RunKey]]: ...

    async def sizes(self) -> dict[RunKey, int]:
        """Return the ledger's size for each unfinished run that this server owns."""

    async def request(self, key: RunKey) -> RunRequest | None: ...

    async def read_ledger(self, key: RunKey, after: int) -> LedgerPage | None:
        """Return a page of entries, or None if there is no such run."""

    async def checkpoints(self, key: RunKey) -> list[Checkpoint]:
        """Return the run's checkpoints, oldest first."""

    async def delete_checkpoints(self, key: RunKey, through: int) -> None: ...


def restore_entry() -> DraftEntry:
    """Return the entry that stops a run which was unfinished in a backup."""
    message = (
        "The store was restored from a backup, in which this run had not ended. Any of its tasks "
        "and compensations may have run since."
    )
    details = {"message": message, "cancelled": False, "restored": True}
    return DraftEntry(LedgerEntryType.ERROR, details)


def chain(key: RunKey, head: LedgerHead, notes: Iterable[DraftEntry], now: datetime) -> list[Entry]:
    entries, digest = [], head.digest or key.run_id
    for index, (type, details, hidden, carried) in enumerate(notes, start=head.size + 1):
        text = exact_json.encode(details).decode()
        digest = digest_of(digest, index, type, now, text)
        public = LedgerEntry(
            index=index, type=type, timestamp=now, details_json=text, digest=digest
        )
        entries.append(Entry(public, hidden, carried))
    return entries

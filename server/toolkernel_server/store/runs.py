"""What the store keeps of a plan's run."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, NamedTuple

import msgspec

from toolkernel import ExecutionContext, Goal, LedgerEntry, LedgerEntryType, Plan
from toolkernel._shared.plans import digest_of
from toolkernel._shared.value import Value
from toolkernel_server.calls.records import NOTHING_CARRIED, Carried, Grant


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


def chain(key: RunKey, head: LedgerHead, notes: Iterable[DraftEntry], now: datetime) -> list[Entry]:
    entries, digest = [], head.digest or key.run_id
    for index, (type, details, hidden, carried) in enumerate(notes, start=head.size + 1):
        text = msgspec.json.encode(details).decode()
        digest = digest_of(digest, index, type, now, text)
        public = LedgerEntry(
            index=index, type=type, timestamp=now, details_json=text, digest=digest
        )
        entries.append(Entry(public, hidden, carried))
    return entries

"""What the kernel needs of a store."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Sequence
from datetime import datetime
from enum import StrEnum, auto
from typing import NamedTuple, Protocol

from toolkernel import Effect, EventKind, ModelView, ToolCall, ToolSwitch, TurnPage
from toolkernel._shared.value import Value
from toolkernel_server.calls.chunks import Chunk
from toolkernel_server.calls.records import Blob, CallRecord, Change, LoggedEvent
from toolkernel_server.calls.repeats import Precedents, Terms
from toolkernel_server.calls.request import CallKey
from toolkernel_server.calls.status import BatchMember, Status
from toolkernel_server.calls.tombstones import Tombstone
from toolkernel_server.store.erasures import ErasureStore
from toolkernel_server.store.filters import Filter
from toolkernel_server.store.index import IndexStore
from toolkernel_server.store.runs import RunStore
from toolkernel_server.store.switches import SwitchStore

KINDS_BY_DEFAULT = frozenset(EventKind) - {EventKind.CALL_RESOLVED}
"""A watcher that names no kinds is promised that a call's terminal event is its last."""
INPUT_HEAD = 800
MOST_COUNTED = 1000


class RememberedCancel(NamedTuple):
    """A cancel got here before the call that it is for."""

    reason: str


# For each change that could not be made, this has the status that is there instead; or an earlier
# cancel; or the switch that has disabled its tool; or the earlier calls that upset its premise; or
# what is left of a new call that has run before; or None if the call was pruned meanwhile.
Conflicts = dict[CallKey, Status | RememberedCancel | ToolSwitch | Precedents | Tombstone | None]


class Retention(NamedTuple):
    """These are seconds from a call's end."""

    of_calls: float
    of_keys: float


class CancelTarget(NamedTuple):
    """One call, or without an id a turn's calls, or without a turn too a session's."""

    session_id: str
    turn: int | None = None
    id: str | None = None


class Cancellation(NamedTuple):
    targets: Sequence[CancelTarget]
    reason: str


class Claim(NamedTuple):
    """Unfinished calls of one scope that this server has taken over."""

    statuses: list[Status]
    """The oldest comes first."""
    members: dict[str, list[BatchMember]]
    """This has the members of each batch that one of the calls was sent in, by its id."""


class EventPage(NamedTuple):
    events: list[LoggedEvent]
    cursor: int
    """Every matching event up to here is in `events`."""
    head: int
    """This is the sequence of the scope's last event."""
    oldest_cursor: int
    """A cursor below this may have missed events, which were pruned or lost in a restore."""


class ListedCall(NamedTuple):
    call: ToolCall
    """It has no input."""
    effect: Effect | None
    """This is the effect of its result, if it has one."""
    is_masked: bool
    """The call has redacted values, which its metadata or its approval may repeat."""
    position: int


class InputHead(Value, frozen=True):
    input_json: str = ""
    """Nothing in it is masked."""
    is_of_a_large_request: bool = False
    """It is then cut to `INPUT_HEAD` characters, or empty if the call is from before format 7."""


class Count(NamedTuple):
    calls: int
    is_capped: bool


class CallListing(NamedTuple):
    calls: list[ListedCall]
    resume_beyond: int | None
    head: int


class Need(StrEnum):
    UNRESOLVED = auto()
    AWAITING_APPROVAL = auto()


class Waiting(NamedTuple):
    tool: str
    need: Need
    calls: int
    since: datetime
    """The oldest of the calls was recorded then."""


class Backlog(NamedTuple):
    """This counts the calls that wait for a person."""

    waiting: Sequence[Waiting]
    is_shared: bool
    """Other servers may use the store, and count the same calls."""


class ArtifactChunk(NamedTuple):
    data: bytes
    artifact_size: int
    owner: CallKey
    """This is the call that it is kept with. A model view's has only a session and a turn."""


class StoreListener(Protocol):
    """A listener is told of this server's commits, on the event loop and in commit order."""

    def logged(
        self, scope: str, after: int, head: int, events: Iterable[LoggedEvent] | None
    ) -> None:
        """The log grew from `after` to `head`. `events` is lazy, and costs nothing unread.

        It is None if they must be read from the store, as a change came without its request.
        """

    def cancel_requested(self, keys: Sequence[CallKey], reason: str) -> None: ...


class ReplicaListener(Protocol):
    """A listener is told, on the event loop, of what happens only when servers share a store."""

    def on_other_writes(self, *, is_urgent: bool) -> None:
        """Another replica may have committed.

        If that is urgent, it changed work that this replica owns, or left work without an owner.
        """

    def lease_renewed(self) -> None: ...

    def lease_in_doubt(self, grace: float) -> None:
        """Stop every tool, by force after `grace` seconds. Another server may soon start it."""

    async def lease_lost(self) -> None:
        """Drop all work. No write succeeds until this returns, and then under a new epoch."""


class Store(Protocol):
    """A write that has returned survives a power loss.

    Any method may raise StoreError, and a write may raise RejectedWriteError.
    """

    @property
    def is_shared(self) -> bool:
        """Several servers can use the store at once."""

    @property
    def runs(self) -> RunStore: ...

    @property
    def switches(self) -> SwitchStore: ...

    @property
    def erasures(self) -> ErasureStore: ...

    @property
    def index(self) -> IndexStore: ...

    def listen(self, listener: StoreListener) -> None: ...

    def owns(self, status: Status) -> bool:
        """Return whether this server is the one that works on the call."""

    def write(
        self,
        changes: Sequence[Change],
        cancel: Cancellation | None = None,
        *,
        notify_owner: bool = False,
    ) -> asyncio.Future[Conflicts]:
        """Make all of these changes to one scope and log their events, or if any conflicts, none.

        A change conflicts when the stored revision is not the one that it replaces, or when it
        records a new call, without a cancel reason, for which a cancel is remembered. So does
        one that starts a disabled tool, or records an unfinished call of it, one whose premise does
        not hold, and one that records a call which has a tombstone.
        `notify_owner` is for a call that another server may own. `cancel` shares the transaction,
        whether or not there is a conflict.
        """

    async def cancel(self, scope: str, targets: Sequence[CancelTarget], reason: str) -> int:
        """Mark unfinished calls, as `steps.request_cancel` does, and count them.

        The cancel is remembered for calls that are recorded later. That of a whole session reaches
        only those that had arrived before it.
        """

    async def note_loss(self, keys: Sequence[CallKey], at: datetime) -> None:
        """Set `caller_lost_at` of some calls of one scope, and raise their revisions."""

    async def note_return(self, keys: Sequence[CallKey], is_waiting: bool) -> None:
        """Undo that. If their caller now waits, a takeover of the calls will count it as lost."""

    async def precedents(self, status: Status, terms: Terms, now: datetime) -> Precedents: ...

    async def salt(self, proposal: str) -> str:
        """Return the store's own secret. The first server's proposal becomes it."""

    async def put_artifact(self, owner: CallKey, blob: Blob) -> None:
        """Keep the bytes for as long as the call. Putting the same artifact again does nothing."""

    async def put_output(self, owner: CallKey, attempt: int, chunk: Chunk) -> None:
        """Keep the chunk for as long as the call. Putting the same chunk again does nothing."""

    async def put_view(
        self, scope: str, session_id: str, view: ModelView, data: bytes
    ) -> ModelView:
        """Keep the view and its bytes, unless its key has one. Return the one that is kept."""

    async def list_views(
        self, scope: str, session_id: str, part: str, after: tuple[int, str], limit: int
    ) -> list[ModelView]:
        """Return the views after the given turn and part, in that order."""

    async def ended_calls(self, scope: str, session_id: str, ids: Sequence[str]) -> list[Status]:
        """Return the ended calls that have these ids, in any turn."""

    async def probe(self) -> None:
        """Commit something harmless, to learn whether commits work."""

    async def prune(self, retention: Retention) -> None:
        """Delete old calls, with their events and artifacts, a few at a time."""

    async def get(self, key: CallKey) -> CallRecord | None: ...

    async def status(self, key: CallKey) -> Status | None: ...

    def orphans(self) -> AsyncIterator[Claim]:
        """Take over the unfinished calls whose owner is gone, a scope at a time."""

    async def take_waiting(self, keys: Sequence[CallKey]) -> Claim:
        """Take over those that another server has inherited, unless one of them is running."""

    async def revisions(self) -> dict[CallKey, int]:
        """Return the revision of each unfinished call that this server owns."""

    async def list_calls(
        self, scope: str, filter: Filter, beyond: int | None, limit: int
    ) -> CallListing:
        """Return a page of calls without their inputs, bounded in bytes."""

    async def count_calls(self, scope: str, filter: Filter) -> Count: ...

    async def list_turns(
        self, scope: str, session_id: str, start: int, limit: int, *, is_upwards: bool
    ) -> TurnPage:
        """Return the turns with calls or model views, from `start` on or else up to it."""

    async def input_heads(self, scope: str, positions: Sequence[int]) -> dict[int, InputHead]:
        """Return the start of each call's input, by its position. No large input is read."""

    async def scopes(self) -> list[str]:
        """Return the scopes that have events or runs."""

    async def backlog(self, scope: str = "") -> Backlog:
        """With no scope, count over all of them."""

    async def read_events(self, scope: str, filter: Filter, after: int | None) -> EventPage:
        """Return a page of the log. If `after` is None, it is the empty page at the log's end."""

    async def read_artifact(self, scope: str, id: str, offset: int) -> ArtifactChunk | None:
        """Return up to 1 MiB from `offset`, or None if there is no such artifact."""

    async def read_output(self, key: CallKey, attempt: int, offset: int | None) -> Chunk | None:
        """Return the last chunk that starts at or before `offset`, or with None the last of all."""

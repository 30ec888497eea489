"""Rules on a call that may do an earlier call's work again.

A model that reads "it may have taken effect", or gets no answer, calls again under a new id. Such a
repeat has the fingerprint of the earlier call. `rule` is the table in `docs/repeats.md`, as a pure
function of the call and its precedents.

Few calls have any precedent, so the kernel assumes none, and sends its ruling along with the step
as a `Premise`. The store rules again in the transaction that makes the step. If it comes to another
ruling, it writes nothing and returns the precedents, and the kernel decides afresh.

Invariants:

- A call's first start, its request for approval, and its taking of another's result each have a
  premise, unless no earlier call could matter.
- Only calls that `bears_until` picks are precedents, so the check costs the same in any store.
- What happens once is marked on the earlier call, in the transaction that ends the repeat.
- A call follows only one that has started or was recorded before it, so no two wait for each other.

A precedent is a status without its result, which may be large. So its `phase` means nothing once it
has a `finished_at`.
"""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

from toolkernel import CallRef, Effect
from toolkernel_server.calls import digests
from toolkernel_server.calls.business_keys import BusinessKey, Claim, gives_up_its_claim, next_claim
from toolkernel_server.calls.phases import AttemptSettings, Cause, Following, Repeats, Running
from toolkernel_server.calls.request import CallKey
from toolkernel_server.calls.status import Doubt, Status

_HOLD, _HOLD_WITHOUT_A_SESSION = timedelta(hours=24), timedelta(hours=1)
RECENT = timedelta(minutes=10)
# The store gives a bounded number of precedents, and those that bear the longest come first.
WHILE_IN_DOUBT, WHILE_UNFINISHED = (
    datetime(9000, 1, 1, tzinfo=UTC),
    datetime(8000, 1, 1, tzinfo=UTC),
)
UNTIL_RECOVERED = datetime(9001, 1, 1, tzinfo=UTC)
"""A takeover gives this to each call that was running, and the call's next step takes it away."""


class Terms(NamedTuple):
    """What a ruling needs to know of the call's tool, its request and its policy."""

    settings: AttemptSettings
    business_key: BusinessKey | None = None
    confirmed: CallRef | None = None
    needs_approval: bool = False
    lease: float = 0
    """By this the store tells when another replica last renewed its lease."""


class Precedents(NamedTuple):
    identical: Sequence[Status] = ()
    claim: Claim | None = None
    holder: Status | None = None
    """This call has the claim. It is None once it has been pruned."""
    is_unsure: bool = False
    """An identical call is unfinished on a replica that may have died, or awaits its recovery."""

    def named(self, key: CallKey) -> Status:
        return next(each for each in (*self.identical, self.holder) if each and each.key == key)


NO_PRECEDENTS = Precedents()


class Course(Enum):
    RUN = auto()
    PAUSE = auto()
    """It is too early to rule, so the call is not recorded yet."""
    WAIT = auto()
    ANSWER = auto()
    HOLD = auto()
    ASK = auto()
    REFUSE = auto()
    """The business key is taken, by a call whose result this one cannot have."""


class Ruling(NamedTuple):
    course: Course = Course.RUN
    earlier: CallKey | None = None
    cause: Cause | None = None
    idempotency_key: str = ""
    claim: Claim | None = None


RUN = Ruling()


class Premise(NamedTuple):
    status: Status
    """This is the call before its step."""
    terms: Terms
    ruling: Ruling
    has_twin: bool = False

    def holds(self, precedents: Precedents, now: datetime) -> bool:
        is_news = self.terms.needs_approval and not self.has_twin and twin_in(precedents)
        return not is_news and rule(self.status, self.terms, precedents, now) == self.ruling


def is_checked(status: Status, terms: Terms) -> bool:
    """Return whether an identical call could matter to this one."""
    return terms.needs_approval or _obeys_the_table(status, terms)


def _obeys_the_table(status: Status, terms: Terms) -> bool:
    """A plan has rules of its own, and a call that came with an idempotency key must keep it."""
    return terms.settings.repeats is not Repeats.RUN and not (status.parent or status.given_key)


def bears_until(status: Status) -> datetime | None:
    """Return until when the call may matter to a repeat. The store's own marks do likewise."""
    if status.is_superseded or not status.digest:
        return None
    if not (ended_at := status.finished_at):
        if status.reconciling or _is_being_stopped(status):
            return WHILE_IN_DOUBT
        return WHILE_UNFINISHED if status.caller_lost_at or status.approval else None
    if status.is_in_doubt:
        return status.resolution.resolved_at + _HOLD if status.resolution else WHILE_IN_DOUBT
    is_notable = status.caller_lost_at or status.approval or status.is_overruled
    if status.effect is Effect.NONE or not is_notable:
        return None
    return max(ended_at, status.caller_lost_at or ended_at) + RECENT


def hold_ends_at(status: Status) -> datetime:
    assert status.finished_at
    if status.doubt is not Doubt.LOST:
        return status.finished_at + RECENT
    return status.finished_at + (_HOLD if status.key.session_id else _HOLD_WITHOUT_A_SESSION)


def rule(status: Status, terms: Terms, precedents: Precedents, now: datetime) -> Ruling:
    """Say what becomes of a call that has not started."""
    if not (key := terms.business_key):
        return _by_the_table(status, terms, precedents, now)
    _, last, holder, _ = precedents
    is_under_way = holder is not None and not holder.finished_at
    is_free = bool(last and last.is_free) or bool(holder and gives_up_its_claim(holder))
    if last and not is_free and (now < last.expires_at or is_under_way):
        return _by_the_claim(status, terms, last, holder)
    ruling = _by_the_table(status, terms, precedents, now)
    if ruling.course is not Course.RUN:  # A hold can outlast a claim.
        return ruling
    claim = next_claim(key, status, last, now)
    if ruling.earlier and not is_free:
        return ruling._replace(claim=claim)
    return Ruling(idempotency_key=claim.idempotency_key(key), claim=claim)


def twin_in(precedents: Precedents) -> Status | None:
    """Return an identical call that is waiting or has just run, of which an approver is told."""
    return next((each for each in precedents.identical if each.approval), None)


def _by_the_table(status: Status, terms: Terms, precedents: Precedents, now: datetime) -> Ruling:
    """The first row that fits any earlier call decides.

    A repeat that has lost its caller stands in for the call that it repeats. Otherwise its result
    would be left over, and would answer a later order.
    """
    if precedents is NO_PRECEDENTS or not _obeys_the_table(status, terms):
        return RUN
    identical = precedents.identical
    replaced = {each.repeat_of for each in identical if _unheard(status, each, terms, now)}
    candidates = [each for each in identical if each.key not in replaced]
    if len(candidates) > 1:  # Many repeats of many lost calls would otherwise all want the same.
        candidates.sort(key=partial(_preference, status))
    for row in (_unsettled, _in_doubt, _found_to_have_acted, _unheard, _overruled, _no_longer_held):
        for earlier in candidates:
            if ruling := row(status, earlier, terms, now):
                return _unless_too_early(ruling, precedents)
    return _unless_too_early(RUN, precedents)


def _preference(status: Status, earlier: Status) -> tuple[bool, int]:
    """A followed call comes first. Each repeat has its own order of those that lost callers."""
    is_followed = earlier.key == status.repeat_of
    if earlier.caller_lost_at and not earlier.is_in_doubt:
        return not is_followed, digests.number(status.key, earlier.key)
    return not is_followed, 0


def _unless_too_early(ruling: Ruling, precedents: Precedents) -> Ruling:
    """A call on a dead replica would run after the takeover, or be due the same result."""
    may_collide = ruling.course is Course.RUN or ruling.cause in (Cause.CALLER_LOST, Cause.RESOLVED)
    return Ruling(Course.PAUSE) if precedents.is_unsure and may_collide else ruling


def _unsettled(status: Status, earlier: Status, terms: Terms, now: datetime) -> Ruling | None:
    if earlier.reconciling:
        return Ruling(Course.WAIT, earlier.key, Cause.RECONCILED)
    if _is_being_stopped(earlier):  # It is about to be in doubt.
        return Ruling(Course.WAIT, earlier.key, _follows(status, earlier) or Cause.CANCELLED)
    if terms.settings.idempotent and not earlier.finished_at:
        # If this call ran first and settled a doubt, that one would then run under a new key.
        return _unheard(status, earlier, terms, now)
    return None


def _in_doubt(status: Status, earlier: Status, terms: Terms, now: datetime) -> Ruling | None:
    if not earlier.is_in_doubt or earlier.resolution or earlier.is_superseded:
        return None
    if _is_idempotent(earlier, terms):
        return _with_the_key_of(earlier)
    if not _is_held(earlier, terms, now):
        return None
    if terms.settings.repeats is Repeats.REFUSE:
        is_allowed = terms.confirmed == earlier.key.ref()
    elif status.approval:  # One that the policy asked for was not about this doubt.
        is_allowed = status.repeat_of == earlier.key
    else:
        return Ruling(Course.ASK, earlier.key)
    return _with_the_key_of(earlier) if is_allowed else Ruling(Course.HOLD, earlier.key)


def _found_to_have_acted(
    status: Status, earlier: Status, terms: Terms, now: datetime
) -> Ruling | None:
    has_acted = earlier.is_in_doubt and earlier.resolved_effect is Effect.APPLIED
    if has_acted and not earlier.is_superseded and _is_held(earlier, terms, now):
        return Ruling(Course.ANSWER, earlier.key, Cause.RESOLVED)
    return None


def _unheard(status: Status, earlier: Status, terms: Terms, now: datetime) -> Ruling | None:
    """The model has not had the earlier call's result."""
    cause = _follows(status, earlier)
    if cause is None and _has_lost_its_caller(status, earlier):
        cause = Cause.CALLER_LOST
    if cause is None or (earlier.is_superseded and cause is not Cause.RECONCILED):
        return None
    if not earlier.finished_at:
        return None if earlier.is_paused else Ruling(Course.WAIT, earlier.key, cause)
    has_a_result = earlier.effect is not Effect.NONE and not earlier.is_in_doubt
    return Ruling(Course.ANSWER, earlier.key, cause) if has_a_result else None


def _overruled(status: Status, earlier: Status, terms: Terms, now: datetime) -> Ruling | None:
    """The model read an error of a call that acted, such as one that returned a moment too late."""
    if not earlier.is_overruled or earlier.is_superseded or not _is_held(earlier, terms, now):
        return None
    if _is_idempotent(earlier, terms):
        return _with_the_key_of(earlier)
    return Ruling(Course.ANSWER, earlier.key, Cause.OVERRULED)


def _no_longer_held(status: Status, earlier: Status, terms: Terms, now: datetime) -> Ruling | None:
    is_open = earlier.is_in_doubt and not earlier.is_superseded
    return _with_the_key_of(earlier) if is_open else None


def _by_the_claim(status: Status, terms: Terms, claim: Claim, holder: Status | None) -> Ruling:
    assert terms.business_key
    if holder and not holder.finished_at:  # It may yet free the key.
        return Ruling(Course.WAIT, claim.holder, Cause.BUSINESS_KEY)
    if holder is None or claim.input_digest != terms.business_key.input_digest:
        return Ruling(Course.REFUSE, claim.holder, Cause.BUSINESS_KEY)
    if not holder.is_in_doubt or holder.resolution:
        return Ruling(Course.ANSWER, claim.holder, Cause.BUSINESS_KEY)
    if _is_idempotent(holder, terms):
        return _with_the_key_of(holder)._replace(claim=claim._replace(holder=status.key))
    return Ruling(Course.HOLD, claim.holder, Cause.BUSINESS_KEY)


def _with_the_key_of(earlier: Status) -> Ruling:
    return Ruling(Course.RUN, earlier.key, idempotency_key=earlier.idempotency_key)


def _follows(status: Status, earlier: Status) -> Cause | None:
    """Return why the call has waited for the earlier one, if that entitles it to the result."""
    if type(phase := status.phase) is not Following or status.repeat_of != earlier.key:
        return None
    return phase.cause if phase.cause in (Cause.RECONCILED, Cause.CALLER_LOST) else None


def _has_lost_its_caller(status: Status, earlier: Status) -> bool:
    """Two identical calls that were queued when their caller went away are both wanted."""
    if not earlier.caller_lost_at or earlier.caller_lost_at + RECENT <= status.created_at:
        return False
    is_older = (earlier.created_at, earlier.key) < (status.created_at, status.key)
    return not status.revision or (type(status.phase) is Following and is_older)


def _is_being_stopped(status: Status) -> bool:
    return type(status.phase) is Running and status.cancel_reason is not None


def _is_idempotent(earlier: Status, terms: Terms) -> bool:
    """Nothing is known of the attempts of a call that a restore has ended."""
    return terms.settings.idempotent and (earlier.settings or terms.settings).idempotent


def _is_held(earlier: Status, terms: Terms, now: datetime) -> bool:
    is_same_code = (earlier.settings or terms.settings).version == terms.settings.version
    return now < hold_ends_at(earlier) and (is_same_code or earlier.doubt is Doubt.LOST)

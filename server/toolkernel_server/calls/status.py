"""Where a call stands. A status is small, and every write of it names the revision it replaces."""

from datetime import datetime
from enum import StrEnum, auto
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from toolkernel import (
    Approval,
    CallState,
    Effect,
    Erasure,
    Outcome,
    Resolution,
    ToolResult,
)
from toolkernel._shared.value import Value
from toolkernel_server.calls import digests
from toolkernel_server.calls.phases import (
    QUEUED,
    AttemptSettings,
    Awaited,
    Awaiting,
    Done,
    Phase,
    Reconciling,
    Running,
)
from toolkernel_server.calls.request import CallKey

FINAL_STATES = {
    Outcome.SUCCESS: CallState.COMPLETED,
    Outcome.FAILURE: CallState.FAILED,
    Outcome.CANCELLED: CallState.CANCELLED,
    Outcome.TIMEOUT: CallState.TIMED_OUT,
    Outcome.UNKNOWN: CallState.LOST,
}


class Doubt(StrEnum):
    """Why the tool of a call that may have acted never said how it ended."""

    LOST = auto()
    """It was lost or timed out, or its service answered with a 5xx."""
    RAISED = auto()
    CANCELLED = auto()


class BatchOptions(Value, frozen=True):
    id: str
    max_concurrency: int = 0
    fail_fast: bool = False


class BatchMember(NamedTuple):
    key: CallKey
    is_attached: bool = False
    """An earlier request recorded the call. The batch waits for it, but cannot cancel it."""
    ended_as: CallState | None = None


class ParentKind(StrEnum):
    RUN = auto()


class Parent(Value, frozen=True):
    """The work that made a call, in the call's own session. The call is kept for as long as it."""

    kind: ParentKind
    id: str
    cancels_it: bool = True
    """A cancel of the parent reaches the call. A compensation must run all the same."""


class Status(msgspec.Struct, frozen=True, kw_only=True):
    key: CallKey
    revision: int = 0
    """It rises with every write, and is 0 for a call that is not recorded yet."""
    phase: Phase = QUEUED

    # These never change. They are all that a waiting call needs to know of its request.
    tool_name: str
    created_at: datetime
    sender: tuple[str, str] = ("", "")
    """This is the identity of the credential that made the call."""
    digest: int = 0
    """This is `Request.digest`, or 0 once the call is erased."""
    salted_key: str = ""
    """A masked call has this as its own key, so that no guess at its input can be confirmed."""
    request_size: int = 0
    is_masked: bool = False
    needs_secrets: bool = False
    batch: BatchOptions | None = None
    parent: Parent | None = None

    attempt: int = 0
    """This many attempts have started."""
    recoveries: int = 0
    """This many of them were lost, and do not count against the retry policy."""
    effect: Effect = Effect.NONE
    """This is the most that any settled attempt may have done."""
    needs_idempotence: bool = False
    """An attempt may have acted, and was followed by another only as its tool was idempotent."""
    settings: AttemptSettings | None = None
    """The last attempt that has ended began with these."""
    doubt: Doubt | None = None
    is_overruled: bool = False
    """The tool returned a success, and the call ended as a timeout or a failure all the same."""
    given_key: str = ""
    """The call has this idempotency key in place of its own."""
    business_key: int = 0
    """The call has claimed the business key with this digest."""
    repeat_of: CallKey | None = None
    is_superseded: bool = False
    """A repeat has taken the call's result or its place, so the call bears on no further one."""
    is_pruned: bool = False
    """This status was made from the call's tombstone, and is not stored."""
    started_at: datetime | None = None
    finished_at: datetime | None = None
    approval: Approval | None = None
    resolution: Resolution | None = None
    erasure: Erasure | None = None
    narrative: tuple[str, ...] = ()
    """A call with a parent keeps its last progress messages here."""

    # The store sets these by itself.
    cancel_reason: str | None = None
    caller_lost_at: datetime | None = None
    """A caller that waited went away then, and nobody has asked for the result since."""
    owner: int = 0
    """This is the epoch of the server that owned the call when it was read, or else 0."""
    predates_restore: bool = False
    """The store has been restored from a backup since the call was recorded."""

    @property
    def result(self) -> ToolResult | None:
        return phase.result if type(phase := self.phase) is Done else None

    @property
    def state(self) -> CallState:
        phase = self.phase
        if type(phase) is Running:
            return CallState.RUNNING
        if type(phase) is Done:
            return FINAL_STATES[phase.result.outcome]
        if type(phase) is Awaiting and phase.what is Awaited.DECISION:
            return CallState.AWAITING_APPROVAL
        return CallState.PENDING

    @property
    def is_paused(self) -> bool:
        """Only an approver can move the call on."""
        return self.state is CallState.AWAITING_APPROVAL and self.cancel_reason is None

    @property
    def reconciling(self) -> Reconciling | None:
        """Return that phase, also while the reconciler's secrets are awaited."""
        phase = self.phase.then if type(self.phase) is Awaiting else self.phase
        return phase if type(phase) is Reconciling else None

    @property
    def is_in_doubt(self) -> bool:
        """The call ended in doubt. It may have been resolved since."""
        return self.doubt is not None

    @property
    def is_unresolved(self) -> bool:
        """A person should settle the call. After a cancel, that is so only if it has a claim."""
        is_dismissed = self.doubt is Doubt.CANCELLED and not self.business_key
        return self.is_in_doubt and not is_dismissed and self.resolution is None

    @property
    def is_stopped_repeat(self) -> bool:
        """The call ended without running, because of the call that it repeats."""
        return self.repeat_of is not None and not self.attempt and self.result is not None

    @property
    def latest_settings(self) -> AttemptSettings | None:
        """Return the settings that the last attempt began with."""
        phase = reconciling.lost if (reconciling := self.reconciling) else self.phase
        return phase.settings if type(phase) is Running else self.settings

    @property
    def own_key(self) -> str:
        """The input counts, because a pruned call's key may be used again for another."""
        return self.salted_key or (digests.text(self.key, self.digest) if self.digest else "")

    @property
    def idempotency_key(self) -> str:
        return self.given_key or self.own_key

    @property
    def fingerprint(self) -> int:
        key, digest = self.key, self.digest
        return digest and digests.fingerprint(key.scope, key.session_id, self.sender, digest)

    @property
    def resolved_effect(self) -> Effect | None:
        return self.resolution.effect if self.resolution else None

    def as_resolved(self) -> "Status":
        """Return the call as the success that it has been found to be, if it has."""
        if self.resolution is None or self.resolution.effect is not Effect.APPLIED:
            return self
        return replace(
            self,
            resolution=None,
            doubt=None,
            phase=Done(found_success(self.resolution.output_json)),
        )


def found_success(output_json: str) -> ToolResult:
    """Return the success that a tool would have had, with the output that somebody has found."""
    return ToolResult(
        outcome=Outcome.SUCCESS, effect=Effect.APPLIED, output_json=output_json or "null"
    )

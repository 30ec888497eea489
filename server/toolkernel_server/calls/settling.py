"""What the end of a repeat does to the earlier call. The two are stored in one transaction."""

from datetime import datetime

from msgspec.structs import replace

from toolkernel import Effect, Resolution
from toolkernel_server.calls import steps
from toolkernel_server.calls.outcomes import is_an_answer
from toolkernel_server.calls.records import Change
from toolkernel_server.calls.repeats import hold_ends_at
from toolkernel_server.calls.status import Status


def settle(earlier: Status, repeat: Status, now: datetime) -> Change | None:
    if not (earlier.result and _takes_over(earlier, repeat, now)):
        return None
    if found := _finding(earlier, repeat, now):
        return steps.resolve(replace(earlier, is_superseded=True), found)
    return None if earlier.is_superseded else steps.supersede(earlier, now)


def _takes_over(earlier: Status, repeat: Status, now: datetime) -> bool:
    """Return whether the next repeat is to be ruled without the earlier call."""
    assert repeat.result
    if not repeat.attempt:
        has_the_result = repeat.effect is not Effect.NONE and not repeat.predates_restore
        return has_the_result and not earlier.is_overruled  # The model has read no success yet.
    if repeat.effect is Effect.APPLIED:
        return True
    is_over = earlier.resolution is not None or hold_ends_at(earlier) <= now
    if repeat.is_in_doubt:  # A hold must outlast a repeat that is found not to have acted.
        return is_over or _is_idempotent(repeat)
    return is_over and is_an_answer(repeat.result)


def _finding(earlier: Status, repeat: Status, now: datetime) -> Resolution | None:
    """An idempotent tool's success under the earlier call's key shows that the work is done."""
    assert repeat.result
    has_succeeded = repeat.attempt and _is_idempotent(repeat) and repeat.result.is_success
    if not has_succeeded or not earlier.is_in_doubt or earlier.resolution:
        return None
    found = Resolution(effect=Effect.APPLIED, resolved_by="toolkernel", resolved_at=now)
    if earlier.erasure:
        return found
    # By a business key, the repeat may be another credential's or in a session that gets erased.
    output_json = repeat.result.output_json if earlier.fingerprint == repeat.fingerprint else ""
    reason = f"It was repeated with its idempotency key by {repeat.key}, which succeeded."
    return replace(found, reason=reason, output_json=output_json)


def _is_idempotent(status: Status) -> bool:
    return status.settings is not None and status.settings.idempotent

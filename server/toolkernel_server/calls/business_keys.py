"""A business key is the values of an input by which at most one call of a tool may act.

A call claims the key as it starts. The claim lasts for the tool's `unique_for`, unless the call
turns out not to have acted, which frees it. An idempotent repeat of a call in doubt takes the claim
over, and hands it back if it does not act itself. The idempotency key comes from the values, so a
service recognises the work even if the store has lost the claim.
"""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from itertools import islice
from typing import Any, NamedTuple

from toolkernel import Effect
from toolkernel._shared.text import capped, follow_pointer, pointer_step
from toolkernel_server.calls import digests
from toolkernel_server.calls.request import CallKey, Request
from toolkernel_server.calls.status import Status
from toolkernel_server.inputs.decoding import decode_plainly, encode_sorted

_DIFFERENCES_TO_NAME = 10


class BusinessKey(NamedTuple):
    pointers: Sequence[str]
    digest: int
    """This is a hash of the scope, the tool and the values."""
    input_digest: int
    seconds: float
    salt: str


class Claim(NamedTuple):
    """The latest claim on a business key."""

    holder: CallKey
    input_digest: int
    """It is 0 once the holder's session is erased."""
    period: int
    """Claims that have expired were of earlier periods, so their idempotency keys differ."""
    times_freed: int
    expires_at: datetime
    is_free: bool = False

    def idempotency_key(self, key: BusinessKey) -> str:
        return digests.text(key.digest, self.period, self.times_freed, key.salt)


def business_key(
    request: Request,
    pointers: Sequence[str],
    seconds: float,
    salt: str,
    default_at: Callable[[Any, str], Any] | None = None,
) -> BusinessKey | None:
    """A call that has none of the values has no key, as a row of NULLs is unique in SQL.

    A value that is left out counts as its default, which is how the tool will take it. An empty
    default, such as "" or 0, means "not given", and so makes no key by itself.
    """
    input = decode_plainly(request.input_json)
    values = [follow_pointer({"input": input}, pointer) for pointer in pointers]
    is_given = any(value is not None for value in values)
    if default_at:
        found = [default_at(input, pointer) for pointer in pointers]
        values = decode_plainly(encode_sorted(found).decode())  # A default of 1.0 is the same as 1.
    if not (is_given or any(values)):
        return None
    named = encode_sorted(dict(zip(pointers, values, strict=True)))
    digest = digests.number(request.key.scope, request.tool_name, named)
    input_digest = digests.number(encode_sorted(input))
    return BusinessKey(pointers, digest, input_digest, seconds, salt if request.is_masked else "")


def next_claim(key: BusinessKey, status: Status, last: Claim | None, now: datetime) -> Claim:
    expires_at = now + timedelta(seconds=key.seconds)
    if last:
        return Claim(status.key, key.input_digest, last.period, last.times_freed + 1, expires_at)
    period = round(now.timestamp() // key.seconds * key.seconds * 1e6)
    return Claim(status.key, key.input_digest, period, 0, expires_at)


def gives_up_its_claim(status: Status) -> bool:
    """The call has ended, and it did not act or its tool reported a failure."""
    if not (status.business_key and status.finished_at):
        return False
    if status.resolution:
        return status.resolution.effect is Effect.NONE
    return status.effect is not Effect.APPLIED and not status.is_in_doubt


def differences(first_json: str, second_json: str) -> str:
    """Name the places where two inputs differ. The values may be another caller's secrets."""
    places = _differing("/input", decode_plainly(first_json), decode_plainly(second_json))
    return ", ".join(capped(place, 200) for place in islice(places, _DIFFERENCES_TO_NAME))


def _differing(pointer: str, first: Any, second: Any) -> Iterator[str]:
    if type(first) is dict and type(second) is dict:
        for name in sorted(first.keys() | second.keys()):
            place = pointer + pointer_step(name)
            if name in first and name in second:
                yield from _differing(place, first[name], second[name])
            else:
                yield place
    elif encode_sorted(first) != encode_sorted(second):
        yield pointer

"""Bounds the memory that a scope's secrets take. They cannot wait in the store as inputs do."""

from collections import Counter
from collections.abc import Mapping
from sys import getsizeof

from toolkernel import Refusal, RefusedError
from toolkernel_server.concurrency.tally import Tally
from toolkernel_server.units import MIB

MAX_BYTES_PER_SCOPE = 128 * MIB
_RETRY_DELAY = 1.0


class SecretsBudget:
    """The calls of one request share one mapping, which counts once while any of them holds it."""

    def __init__(self) -> None:
        self._bytes = Tally()
        self._holders: Counter[int] = Counter()

    def check_room(self, scope: str, secrets: Mapping[str, str]) -> None:
        """Raise RESOURCE_EXHAUSTED if these secrets would take the scope past its budget."""
        is_new = secrets and id(secrets) not in self._holders
        if is_new and self._bytes[scope] + _size(secrets) > MAX_BYTES_PER_SCOPE:
            limit = f"{MAX_BYTES_PER_SCOPE:,} bytes"
            message = f"unfinished calls hold too many secrets; the limit is {limit}"
            raise RefusedError(Refusal.RESOURCE_EXHAUSTED, message, _RETRY_DELAY)

    def hold(self, scope: str, secrets: Mapping[str, str]) -> None:
        if id(secrets) not in self._holders:
            self._bytes.add(scope, _size(secrets))
        self._holders[id(secrets)] += 1

    def release(self, scope: str, secrets: Mapping[str, str]) -> None:
        self._holders[id(secrets)] -= 1
        if not self._holders[id(secrets)]:
            del self._holders[id(secrets)]
            self._bytes.add(scope, -_size(secrets))


def _size(secrets: Mapping[str, str]) -> int:
    return sum(map(getsizeof, (secrets, *secrets, *secrets.values())))

"""The rules that tie a batch's calls together: its order, and `fail_fast`.

Where a batch stands follows from its list of members and from which of them have ended, and the
store has both. So a server that takes over any of its calls builds the same `Batch` again, and
nothing depends on a member being in this server's memory.

Invariants:

- Only the first `max_concurrency` members that have not ended may start. A member keeps its slot
  through its retries, and until it has a result, even if it leaves this server.
- With `fail_fast`, no member starts once one has ended without success. The members that the batch
  created are then cancelled, and those that it only attached to are left alone.
"""

from collections import deque
from collections.abc import Callable, Sequence

from toolkernel_server.calls.request import CallKey
from toolkernel_server.calls.status import BatchMember, BatchOptions
from toolkernel_server.store.protocol import Cancellation, CancelTarget


def fail_fast_reason(failed: CallKey) -> str:
    return f"the call {failed.id!r} in the same batch did not succeed"


class Batch:
    def __init__(self, options: BatchOptions, members: Sequence[BatchMember]) -> None:
        self.members = members
        self._on_slot: dict[CallKey, Callable[[], None]] = {}
        self._fail_fast = options.fail_fast
        self._failed: CallKey | None = None
        self._unended = {member.key: member for member in members}
        keys = list(self._unended)
        slots = options.max_concurrency or len(keys)
        self._holding_a_slot, self._queue = set(keys[:slots]), deque(keys[slots:])

    def admits(self, key: CallKey, on_slot: Callable[[], None]) -> bool:
        """Return whether a member may start. If it has no slot, `on_slot` tells it of one."""
        if key not in self._holding_a_slot:
            self._on_slot[key] = on_slot
        return self._failed is None and key in self._holding_a_slot

    def stop_waiting(self, key: CallKey) -> None:
        self._on_slot.pop(key, None)

    def note_failure(self, key: CallKey) -> Cancellation | None:
        """A member is ending without success. Return the cancel that this calls for, if any."""
        if not self._fail_fast or self._failed not in (None, key):
            return None
        self._failed = key
        others = [
            CancelTarget(*member.key[1:])
            for member in self._unended.values()
            if member.key != key and not member.is_attached
        ]
        return Cancellation(others, fail_fast_reason(key)) if others else None

    @property
    def has_failed(self) -> bool:
        return self._failed is not None

    def note_end(self, key: CallKey) -> None:
        """A member's result is in the store, so its slot passes to the next in order."""
        self._unended.pop(key, None)
        self._on_slot.pop(key, None)
        if key not in self._holding_a_slot:
            return
        self._holding_a_slot.remove(key)
        while self._queue:
            if (following := self._queue.popleft()) in self._unended:
                self._holding_a_slot.add(following)
                if wake := self._on_slot.get(following):
                    wake()
                return

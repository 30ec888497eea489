"""Derives the id under which a model's tool call is recorded.

A call is recorded under the model's own id wherever that id can be a key. An id cannot be one if it
is empty, is too long, holds a character that the store refuses, or has appeared earlier in the same
reply. Such a call gets a derived id. The server derives the same ids to check a model view.

A derived id never equals a model's own, because a model's id that has the derived form is itself
replaced by a derived one. It never depends on the call's input, because watchers see ids, and could
guess a masked value from its hash. Derived ids are stored, so their derivation must never change.
"""

import hashlib
import json
import re
from collections import Counter

from toolkernel._shared.text import utf8_size

_MAX_ID_BYTES = 256  # No server's `max_id_bytes` is lower.
_DERIVED = re.compile(r"tk~[0-9a-f]{32}")
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


class ReplyIds:
    """Gives each call of one reply its id, in the reply's order.

    `anchor` tells this reply from the others of its session and turn. It is "" if the turn has only
    this reply, and None if nothing identifies the reply.
    """

    def __init__(self, anchor: str | None, max_id_bytes: int = _MAX_ID_BYTES) -> None:
        self._anchor = anchor
        self._max_id_bytes = max_id_bytes
        self._seen: Counter[str] = Counter()
        self._place = 0

    def take(self, model_id: object) -> str:
        """Return the next call's id, or "" if it must be a fresh one."""
        self._place += 1
        if not model_id:
            return "" if self._anchor is None else _derive("place", self._anchor, self._place)
        id = str(model_id)
        self._seen[id] += 1
        can_be_a_key = (
            self._seen[id] == 1
            and utf8_size(id) <= self._max_id_bytes
            and not _UNSTORABLE.search(id)
            and not _DERIVED.fullmatch(id)
        )
        return id if can_be_a_key else _derive("id", id, self._seen[id])


def shortened(id: str) -> str:
    """Return the id under which `answer` records a call, given one that a raised limit allows."""
    return id if utf8_size(id) <= _MAX_ID_BYTES else _derive("id", id, 1)


def _derive(*parts: str | int) -> str:
    return "tk~" + hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]

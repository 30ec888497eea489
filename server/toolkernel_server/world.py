"""Time, ids and chance.

The core reads them only from the `World` that it is given, so that a simulation can choose the
order of events. Timers go through the event loop, which a simulation replaces too.
"""

import itertools
import random
import secrets
import time
from datetime import UTC, datetime


class World:
    def __init__(self, chance: random.Random | None = None) -> None:
        self._random = chance or random.Random()
        # Ids count from a random start. Random ones would each dirty another page of an index.
        self._ids = itertools.count(self._random.getrandbits(63))

    def now(self) -> datetime:
        """Return the time of day. It can jump, and another replica's can differ."""
        return datetime.now(UTC)

    monotonic = staticmethod(time.monotonic)

    def thread_time(self) -> float:
        """Return the seconds for which this thread has had a processor."""
        return time.thread_time()

    def chance(self) -> float:
        """Return a random number from 0 to 1."""
        return self._random.random()

    def new_secret(self) -> str:
        return secrets.token_hex()

    def new_id(self) -> str:
        return f"{next(self._ids):016x}"

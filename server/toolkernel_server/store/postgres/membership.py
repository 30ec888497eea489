"""Keeps this replica's lease, ends those that have expired, and listens to the other replicas.

A replica cannot tell whether another has died or is only slow. So each holds a lease: a row in
`owners`, with an epoch that is never reused and an expiry time by the database's clock. A replica
renews its own row and deletes any that has expired. The calls of a deleted epoch are then taken
over (see `sql/ownership.py`).

The replica whose lease has ended may still be running, and two things keep it from doing harm. Its
writes are fenced, which means that they fail without its row (see `database.py`). Its tools cannot
be fenced, so it stops them itself once the lease is in doubt, which is before the lease can expire.

Invariants:

- A lease is timed from when its renewal was sent, on the monotonic clock. So this replica never
  believes in a lease for longer than the database does, whatever their wall clocks say.
- A lease that has been ended is never renewed. The replica drops all of its work, and only then
  registers a new epoch, so no write of the old work can commit under the new lease.
- A thread with a connection of its own renews the lease, and waits neither for the event loop nor
  for a write's work. The loop goes by the time of the thread's last renewal, so a loop that wakes
  from a stall stops no tool if the lease was renewed meanwhile.
- Listeners are called on the event loop. They hear of other replicas' commits from a poll of the
  counts in `owners`, whose cost does not grow with the commits. A notification is only for what is
  urgent, such as a cancel. It can be lost, so every renewal counts as one.

A frozen process cannot stop its tools until it wakes, so they may outlive its lease.
"""

import asyncio
import logging
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

import psycopg

from toolkernel_server.store.postgres.connections import Connection, connect, describe
from toolkernel_server.store.postgres.database import CHANNEL, NOW, PostgresDatabase
from toolkernel_server.store.protocol import ReplicaListener

_log = logging.getLogger("toolkernel")

# These are fractions of the lease.
_RENEW_EVERY = 0.1
_DOUBT_AFTER = 0.7
_GRACE_WHEN_IN_DOUBT = 0.1
# After an outage every lease looks expired, so the others are given time to reconnect and renew.
_REAP_AFTER_CONNECTED = 0.25

_RECONNECT_EVERY = 0.2
_POLL_EVERY = 0.025

_OTHERS_COMMITS = "SELECT sum(last_commit) FROM owners WHERE epoch != $1"

# A replica that froze in the middle of a write still holds its row, until its session is ended.
_REAP = f"""
    SELECT pg_terminate_backend(pid) FROM owners
    JOIN pg_stat_activity ON application_name = 'toolkernel ' || epoch
    WHERE expires_at < {NOW} AND datname = current_database() AND usename = current_user;
    DELETE FROM owners WHERE epoch IN (
        SELECT epoch FROM owners WHERE expires_at < {NOW} FOR UPDATE SKIP LOCKED)
"""


class Membership:
    def __init__(self, database: PostgresDatabase, listeners: Sequence[ReplicaListener]) -> None:
        self._database = database
        self._listeners = listeners
        self._loop = asyncio.get_running_loop()
        self._doubt_timer = self._loop.call_later(self._until_doubt(), self._judge_lease)
        self._leaving = threading.Event()
        threading.Thread(target=self._run_lease_thread, name="store-lease", daemon=True).start()

    def leave(self) -> None:
        self._leaving.set()
        self._doubt_timer.cancel()

    def _run_lease_thread(self) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            while not self._leaving.is_set():
                try:
                    with connect(self._database.url) as connection:
                        self._while_connected(connection)
                except psycopg.Error as error:
                    _log.debug("the lease cannot be renewed: %s", describe(error))
                    self._leaving.wait(_RECONNECT_EVERY)

    def _while_connected(self, connection: Connection) -> None:
        lease, connected_at = self._database.lease, time.monotonic()
        connection.execute(f"LISTEN {CHANNEL}")
        while not self._leaving.is_set():
            self._renew(connection)
            if time.monotonic() - connected_at > lease * _REAP_AFTER_CONNECTED:
                connection.execute(_REAP, prepare=False)
            # After a freeze the last renewal may be old already, and the next is then due at once.
            self._follow_the_others(connection, self._database.renewed_at + lease * _RENEW_EVERY)

    def _follow_the_others(self, connection: Connection, until: float) -> None:
        epoch, known, is_urgent = self._database.epoch, None, True
        while True:
            [[commits]] = connection.execute(_OTHERS_COMMITS, (epoch,))
            if is_urgent or commits != known:
                self._loop.call_soon_threadsafe(self._tell, is_urgent)
            if (left := until - time.monotonic()) <= 0:
                return
            wait = left if commits is None else min(left, _POLL_EVERY)
            senders = {notice.payload for notice in connection.notifies(timeout=wait, stop_after=1)}
            known, is_urgent = commits, bool(senders - {str(epoch)})

    def _renew(self, connection: Connection) -> None:
        if not self._database.renew(connection):
            if self._leaving.is_set():
                return
            _log.error("this replica's lease has ended; its calls are another's now")
            # Until the old work has stopped, its writes must go on failing.
            asyncio.run_coroutine_threadsafe(self._report_lost_lease(), self._loop).result()
            self._database.epoch = self._database.register(connection)
        self._loop.call_soon_threadsafe(self._judge_lease)

    def _tell(self, is_urgent: bool) -> None:
        for listener in self._listeners if not self._leaving.is_set() else ():
            listener.on_other_writes(is_urgent=is_urgent)

    def _until_doubt(self) -> float:
        return self._database.renewed_at + self._database.lease * _DOUBT_AFTER - time.monotonic()

    def _judge_lease(self) -> None:
        """Run after each renewal, and when the last one that the loop knew of has grown old."""
        self._doubt_timer.cancel()
        if self._leaving.is_set():
            return
        if (left := self._until_doubt()) <= 0:
            self._doubt()
            return
        self._doubt_timer = self._loop.call_later(left, self._judge_lease)
        for listener in self._listeners:
            listener.lease_renewed()

    def _doubt(self) -> None:
        _log.error("the lease cannot be renewed, so running tools are stopped")
        for listener in self._listeners:
            listener.lease_in_doubt(self._database.lease * _GRACE_WHEN_IN_DOUBT)

    async def _report_lost_lease(self) -> None:
        for listener in self._listeners:
            await listener.lease_lost()

"""Keeps this replica's lease, ends those that have run out, and listens to the other replicas."""

import asyncio
import logging
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

import psycopg

from toolkernel_server.store.postgres.connections import Connection, connect, describe
from toolkernel_server.store.postgres.database import CHANNEL, NOW, POKE, PostgresDatabase
from toolkernel_server.store.protocol import ReplicaListener

_log = logging.getLogger("toolkernel")

# Shares of the lease.
_RENEW_EVERY = 0.1
_DOUBT_AFTER = 0.7
_GRACE_WHEN_IN_DOUBT = 0.1
# After an outage every lease looks over. Give the others time to reconnect and renew.
_REAP_AFTER_CONNECTED = 0.25

_RECONNECT_EVERY = 0.2

# A replica that froze in the middle of a write still holds its row, until its session is ended.
_REAP = f"""
    SELECT pg_terminate_backend(pid) FROM owners
    JOIN pg_stat_activity ON application_name = 'toolkernel ' || epoch
    WHERE expires_at < {NOW} AND datname = current_database() AND usename = current_user;
    DELETE FROM owners WHERE epoch IN (
        SELECT epoch FROM owners WHERE expires_at < {NOW} FOR UPDATE SKIP LOCKED)
"""


class Membership:
    """Its connection has a thread of its own, which reports to the event loop."""

    def __init__(self, database: PostgresDatabase, listeners: Sequence[ReplicaListener]) -> None:
        self._database = database
        self._listeners = listeners
        self._loop = asyncio.get_running_loop()
        self._doubt_timer: asyncio.TimerHandle | None = None
        self._news_pending = threading.Event()
        self._leaving = threading.Event()
        threading.Thread(target=self._attend, name="store-lease", daemon=True).start()

    def leave(self) -> None:
        self._leaving.set()
        if self._doubt_timer:
            self._doubt_timer.cancel()

    def _attend(self) -> None:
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
            self._loop.call_soon_threadsafe(self._tell, True)  # The slow poll.
            for notice in connection.notifies(timeout=lease * _RENEW_EVERY):
                sender, _, kind = notice.payload.partition(" ")
                poked = kind == POKE
                if sender != str(self._database.epoch) and (
                    poked or not self._news_pending.is_set()
                ):
                    self._news_pending.set()
                    self._loop.call_soon_threadsafe(self._tell, poked)

    def _renew(self, connection: Connection) -> None:
        database, sent_at = self._database, time.monotonic()
        statement = f"UPDATE owners SET expires_at = {NOW} + $1 WHERE epoch = $2"
        if not connection.execute(
            statement, (round(database.lease * 1e6), database.epoch)
        ).rowcount:
            if self._leaving.is_set():
                return
            _log.error("this replica's lease has ended; its calls are another's now")
            # Until the old work has stopped, its writes must go on failing.
            asyncio.run_coroutine_threadsafe(self._abdicate(), self._loop).result()
            sent_at = time.monotonic()
            database.epoch = database.enrol(connection)
        self._loop.call_soon_threadsafe(self._renewed, sent_at)

    def _tell(self, poked: bool) -> None:
        self._news_pending.clear()
        for listener in self._listeners if not self._leaving.is_set() else ():
            listener.others_wrote(poked=poked)

    def _renewed(self, sent_at: float) -> None:
        if self._doubt_timer:
            self._doubt_timer.cancel()
        left = sent_at + self._database.lease * _DOUBT_AFTER - time.monotonic()
        if not self._leaving.is_set():
            self._doubt_timer = self._loop.call_later(max(left, 0), self._doubt)
        for listener in self._listeners if left > 0 else ():
            listener.lease_renewed()

    def _doubt(self) -> None:
        _log.error("the lease cannot be renewed, so running tools are stopped")
        for listener in self._listeners:
            listener.lease_in_doubt(self._database.lease * _GRACE_WHEN_IN_DOUBT)

    async def _abdicate(self) -> None:
        for listener in self._listeners:
            await listener.lease_lost()

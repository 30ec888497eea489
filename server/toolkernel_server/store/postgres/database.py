"""Transactions that are fenced by this replica's epoch, and never leave their outcome in doubt.

A replica's lease is its row in `owners`, and another replica ends the lease by deleting that row.
A write locks the row twice. From its start it holds a key-share lock, which keeps the row from
being deleted and still lets the lease be renewed, however long the write takes. With its commit it
updates the row, storing the commit's number. So a write commits only under a lease that has not
been ended, and after a broken connection the row tells whether it did.

No write has a NOTIFY in its transaction. That would hold a lock on the whole cluster until the
commit is on disk, so that all the replicas' commits would take turns.
"""

import math
import threading
import time
import zlib
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import TypeVar

import psycopg

from toolkernel_server.errors import ENCODING_ERRORS, RejectedWriteError, StoreError
from toolkernel_server.store.postgres.connections import (
    IDLE_TIMEOUT,
    Connection,
    Transaction,
    connect,
    connect_and_migrate,
    describe,
    refusing_to_start,
)
from toolkernel_server.store.sql.database import DatabaseClock, Sql, bundled_migrations
from toolkernel_server.store.sql.writer_thread import WriterThread
from toolkernel_server.world import World

_T = TypeVar("_T")

CHANNEL = "toolkernel"
NOW = "(extract(epoch FROM clock_timestamp()) * 1e6)::bigint"

_RECONNECT_EVERY = 0.2
_SLOW_TRANSACTION = 0.1
_MAX_TRIES = 3
# These classes of SQLSTATE are data exceptions, violated constraints and exceeded limits.
_DATA_ERROR_CLASSES = ("22", "23", "54")


class PostgresDatabase:
    is_shared = True
    start_writer = WriterThread

    def __init__(self, url: str, lease: float, world: World) -> None:
        """Connect to the database, or raise ConfigError."""
        self.url = url
        self.lease = lease
        self._world = world
        self.closed = threading.Event()
        self._own = threading.local()
        self._connections: set[Connection] = set()
        self._commits = 0
        self.renewed_at = -math.inf
        """The lease is sure to last for `lease` seconds from this `time.monotonic()`."""
        with refusing_to_start(), connect_and_migrate(url) as connection:
            self.epoch = self.register(connection)

    def register(self, connection: Connection) -> int:
        sent_at = time.monotonic()
        statement = (
            f"INSERT INTO owners (expires_at, format) VALUES ({NOW} + $1, $2) RETURNING epoch"
        )
        format = len(bundled_migrations(__package__))
        [[epoch]] = connection.execute(statement, (round(self.lease * 1e6), format))
        self.renewed_at = sent_at
        connection.execute(_notice_from(epoch))  # A replica that was alone must begin to poll.
        return int(epoch)

    def renew(self, connection: Connection) -> bool:
        """Extend the lease. Return False if it has been ended."""
        sent_at = time.monotonic()
        statement = f"UPDATE owners SET expires_at = {NOW} + $1 WHERE epoch = $2"
        if not connection.execute(statement, (round(self.lease * 1e6), self.epoch)).rowcount:
            self.renewed_at = -math.inf
            return False
        self.renewed_at = sent_at
        return True

    def write(
        self, scopes: Collection[str], work: Callable[[Sql], _T], *, notify_owner: bool
    ) -> _T:
        return self._transact("BEGIN", partial(self._write, self.epoch, scopes, work, notify_owner))

    def read(self, work: Callable[[Sql], _T]) -> _T:
        def transaction(connection: Connection, begin: str) -> _T:
            connection.execute(begin)
            answer = work(Transaction(connection))
            connection.execute("COMMIT")
            return answer

        return self._transact("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", transaction)

    def clean_files(self) -> bool:
        return False  # Old versions of rows stay until the database's own vacuum reuses their room.

    def make_room(self) -> None:
        return None  # Its disk is its own.

    def close(self) -> None:
        """Give up the lease, so that another replica takes over now."""
        self.closed.set()
        with suppress(psycopg.Error), connect(self.url) as connection:
            connection.execute("DELETE FROM owners WHERE epoch = $1", (self.epoch,))
            connection.execute(_notice_from(self.epoch))
        for connection in list(self._connections):
            connection.close()

    def _transact(self, begin: str, transaction: Callable[[Connection, str], _T]) -> _T:
        """Run a transaction, and run it again on a new connection if this one turns out broken.

        The database may have dropped the connection while it was idle. It also drops one whose work
        pauses for IDLE_TIMEOUT between two statements, so each try allows a longer pause than the
        whole of the last one took.
        """
        opening, tries_left = begin, _MAX_TRIES
        while True:
            began_at, connection = time.monotonic(), None
            tries_left -= 1
            try:
                connection = self._connection()
                answer = transaction(connection, opening)
            except BaseException as error:
                is_broken = connection is not None and connection.closed
                self._disconnect()
                if not isinstance(error, psycopg.Error):
                    raise
                if not (is_broken and tries_left) or self.closed.is_set():
                    raise StoreError(describe(error)) from error
            else:
                self._own.transactions += 1
                has_doubled = self._own.transactions.bit_count() == 1
                if has_doubled or time.monotonic() - began_at > _SLOW_TRANSACTION:
                    self._discard_plans()
                return answer
            pause = round(IDLE_TIMEOUT + 2 * (time.monotonic() - began_at))
            opening = f"{begin}; SET LOCAL idle_in_transaction_session_timeout = '{pause}s'"

    def _discard_plans(self) -> None:
        """A plan that was cached while a table was empty may scan a whole scope for each key."""
        try:
            self._connection().execute("DISCARD PLANS", prepare=False)
        except psycopg.Error:
            self._disconnect()

    def _write(
        self,
        epoch: int,
        scopes: Collection[str],
        work: Callable[[Sql], _T],
        notify_owner: bool,
        connection: Connection,
        begin: str,
    ) -> _T:
        self._commits += 1
        # The session's name lets another replica end it, once this replica's lease has run out.
        columns = [NOW, f"set_config('application_name', 'toolkernel {epoch}', true)"]
        # Sequences do not follow commit order, so a scope's writers take turns, as in SQLite.
        if locks := sorted({zlib.crc32(scope.encode()) for scope in scopes if scope}):
            columns.append(
                f"ARRAY[{', '.join(f'pg_advisory_xact_lock({n})::text' for n in locks)}]"
            )
        asked_at = self._world.monotonic()
        # No pipeline: the database would not count its wait for a frozen replica as idle.
        results = connection.execute(
            f"{begin}; SELECT {', '.join(columns)} FROM owners WHERE epoch = {epoch} FOR KEY SHARE",
            prepare=False,
        )
        while results.nextset():
            pass
        if not (fence := results.fetchone()):
            raise StoreError("this replica's lease has ended")
        sql = Transaction(connection)
        sql.clock = DatabaseClock(fence[0], asked_at, self._world)
        answer = _run_rejecting_bad_data(work, sql)
        # The update comes last, because renewals wait for it.
        ending = f"UPDATE owners SET last_commit = {self._commits} WHERE epoch = {epoch}; COMMIT"
        if notify_owner:
            ending += f"; {_notice_from(epoch)}"
        try:
            connection.execute(ending, prepare=False)
        except psycopg.Error:
            self._disconnect()
            if not self._did_commit(epoch):
                raise
        return answer

    def _did_commit(self, epoch: int) -> bool:
        """Learn whether a commit whose connection broke took effect, from the number it stores."""
        while not self.closed.is_set():
            try:
                query = "SELECT last_commit FROM owners WHERE epoch = $1 FOR UPDATE"
                found = self._connection().execute(query, (epoch,)).fetchone()
            except psycopg.Error:
                self._disconnect()
                self.closed.wait(_RECONNECT_EVERY)
            else:  # With the lease gone, whatever it recorded is another replica's to finish.
                return found is not None and found[0] == self._commits
        return False

    def _connection(self) -> Connection:
        """Return this thread's connection, and open one if it has none."""
        if getattr(self._own, "connection", None) is None:
            self._own.connection, self._own.transactions = connect(self.url), 0
            self._connections.add(self._own.connection)
        connection: Connection = self._own.connection
        return connection

    def _disconnect(self) -> None:
        if connection := getattr(self._own, "connection", None):
            self._connections.discard(connection)
            self._own.connection = None
            connection.close()


def _notice_from(epoch: int) -> str:
    """Return the statement that has the other replicas check their work, and look for orphans."""
    return f"NOTIFY {CHANNEL}, '{epoch}'"


def _run_rejecting_bad_data(work: Callable[[Sql], _T], sql: Sql) -> _T:
    """Only the work's own errors are judged, because class 54 can also be the database's fault.

    A database that has run out of transaction ids reports that in this class, at the first lock.
    """
    try:
        return work(sql)
    except ENCODING_ERRORS as error:
        raise RejectedWriteError(describe(error)) from error
    except psycopg.Error as error:
        if error.sqlstate:
            is_bad_data = error.sqlstate.startswith(_DATA_ERROR_CLASSES)
        else:  # The driver could not adapt a parameter, or the connection has broken.
            is_bad_data = isinstance(error, psycopg.DataError | psycopg.ProgrammingError)
        if is_bad_data:
            raise RejectedWriteError(describe(error)) from error
        raise

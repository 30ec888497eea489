"""Opens the database file for one server alone, migrates it, and makes its commits durable."""

import fcntl
import logging
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from types import NoneType
from typing import TypeVar

from toolkernel._shared.times import microseconds
from toolkernel_server.errors import ENCODING_ERRORS, ConfigError, RejectedWriteError, StoreError
from toolkernel_server.store.sql.conversions import finish_conversions
from toolkernel_server.store.sql.database import (
    DatabaseClock,
    Sql,
    bundled_migrations,
    check_format,
)
from toolkernel_server.store.sql.dialects import SQLITE
from toolkernel_server.store.sql.restoring import note_restore
from toolkernel_server.store.sql.writer_thread import WriterThread
from toolkernel_server.store.sqlite import purging, vacuuming
from toolkernel_server.store.sqlite.cleaning import FileCleaner
from toolkernel_server.world import World

_log = logging.getLogger("toolkernel")

_T = TypeVar("_T")

_APPLICATION_ID = int.from_bytes(b"TKRN")
_OLDEST_SQLITE = (3, 35)  # RETURNING is the newest feature that the store uses.
_BACKUP_MARK = -1
_PAUSE_IN_A_PURGE = 0.005
# The sqlite3 module raises ProgrammingError for a value that it cannot bind.
_DATA_ERRORS = (
    sqlite3.DataError,
    sqlite3.IntegrityError,
    sqlite3.ProgrammingError,
    *ENCODING_ERRORS,
)

# The sqlite3 module searches for an adapter for each value of these types. A search that fails
# costs ten times as much as binding the value.
for _kind in (bytes, NoneType):
    sqlite3.register_adapter(_kind, lambda value: value)


class Connection(sqlite3.Connection):
    dialect = SQLITE
    clock: DatabaseClock


class SqliteDatabase:
    is_shared = False
    start_writer = WriterThread

    def __init__(self, path: Path, world: World) -> None:
        """This raises ConfigError if the file cannot be this server's store."""
        self._world = world
        self._path = path = path.resolve()
        self._lock = claim(path)
        self._is_closed = False
        self._writing = threading.Lock()
        """SQLite's own lock is polled for, so `clean_files` could starve behind a busy writer."""
        try:
            self._writer = open_for_writing(path, bundled_migrations(__package__))
            if vacuuming.is_due(self._writer):
                vacuuming.vacuum_if_quick(path)
            # The file has one owner at a time, so all that an earlier one left unfinished is ours.
            self.epoch = self.write((), _replace_owners, notify_owner=False)
        except BaseException as error:
            os.close(self._lock)
            if isinstance(error, StoreError):
                raise ConfigError(f"cannot write to the store {path}: {error}") from None
            raise
        self._idle_readers: list[Connection] = []
        self._cleaner = FileCleaner(path, self._writer, self._writing)

    def write(
        self, scopes: Collection[str], work: Callable[[Sql], _T], *, notify_owner: bool
    ) -> _T:
        try:
            with self._writing:
                world = self._world
                asked_at = world.monotonic()
                self._writer.clock = DatabaseClock(microseconds(world.now()), asked_at, world)
                return _in_transaction(self._writer, "BEGIN IMMEDIATE", work)
        except (sqlite3.Error, *ENCODING_ERRORS) as error:
            raise self._write_error(error) from error

    def read(self, work: Callable[[Sql], _T]) -> _T:
        try:
            reader = self._idle_readers.pop()
        except IndexError:
            reader = connect(self._path)
        try:
            return _in_transaction(reader, "BEGIN", work)
        except sqlite3.Error as error:
            raise StoreError(str(error)) from error
        finally:
            self._idle_readers.append(reader)

    def clean_files(self) -> bool:
        self.purge_index()
        return self._cleaner.clean()

    def purge_index(self) -> None:
        """Clear deleted words out of the search index, between other writes."""
        steps = purging.purge(self._path, self._writer)
        try:
            while True:
                with self._writing:
                    if self._is_closed:
                        raise StoreError("the store is closed")
                    next(steps)
                time.sleep(_PAUSE_IN_A_PURGE)
        except StopIteration:
            return
        except sqlite3.Error as error:
            raise StoreError(str(error)) from error

    def make_room(self) -> int | None:
        return self._cleaner.make_room()

    def close(self) -> None:
        with self._writing:  # A purge may be in the middle of a step.
            self._is_closed = True
        self._cleaner.stop()
        for connection in (*self._idle_readers, self._writer):
            connection.close()
        self._cleaner.close()
        os.close(self._lock)

    def _write_error(self, error: Exception) -> Exception:
        # A closed connection also raises ProgrammingError, through no fault of the data.
        if isinstance(error, _DATA_ERRORS) and not self._is_closed:
            return RejectedWriteError(str(error))
        return StoreError(str(error))


def _in_transaction(connection: Connection, begin: str, work: Callable[[Sql], _T]) -> _T:
    with connection:  # This commits, or rolls back after an error.
        connection.execute(begin)
        return work(connection)


def mark_as_backup(connection: Connection) -> None:
    """Every format has this table, and whichever release serves the copy replaces its rows."""
    connection.execute(f"INSERT INTO owners (expires_at) VALUES ({_BACKUP_MARK})")


def _replace_owners(sql: Sql) -> int:
    if sql.execute(f"SELECT 1 FROM owners WHERE expires_at = {_BACKUP_MARK}").fetchall():
        _log.warning("the store is a backup, so its unfinished calls and runs are stopped")
        note_restore(sql)
    sql.execute("DELETE FROM owners")
    [[epoch]] = sql.execute("INSERT INTO owners (expires_at) VALUES (0) RETURNING epoch")
    return int(epoch)


def claim(path: Path) -> int:
    """Become the store's one owner, until the returned descriptor or this process is gone."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # The lock has a file of its own, because closing any descriptor of the database would
        # drop SQLite's locks on it.
        lock = os.open(f"{path}-lock", os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise ConfigError(f"cannot open the store {path}: {error.strerror}") from None
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        raise ConfigError(f"the store {path} is in use by another server") from None
    return lock


def _check_library() -> None:
    """A store that needs no migration would open without FTS5, and then never be pruned."""
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise ConfigError(
            f"this Python has SQLite {sqlite3.sqlite_version}, and the store needs "
            f"{'.'.join(map(str, _OLDEST_SQLITE))} or later; upgrade SQLite, or use PostgreSQL"
        )
    try:
        with closing(sqlite3.connect(":memory:")) as probe:
            probe.executescript("CREATE VIRTUAL TABLE t USING fts5 (text); SELECT json_array()")
    except sqlite3.Error as error:
        raise ConfigError(
            f"the store needs FTS5 and JSON, and this Python's SQLite says: {error}; "
            "install a SQLite that has both, or use PostgreSQL"
        ) from None


def open_for_writing(path: Path, migrations: Sequence[str]) -> Connection:
    _check_library()
    connection = None
    try:
        if not path.exists():
            path.touch(0o600)  # It will hold every tool's input and output.
        connection = connect(path)
        version = _format_version(connection, path, len(migrations))
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA fullfsync = ON")  # On macOS, fsync alone stops at the drive.
        connection.execute("PRAGMA secure_delete = ON")  # Otherwise no erasure could be complete.
        connection.execute("PRAGMA temp_store = MEMORY")  # This holds each statement's journal.
        connection.execute("PRAGMA cache_size = -4096")
        # Every write waits for a checkpoint. Rarer ones save work, but each takes longer.
        connection.execute("PRAGMA wal_autocheckpoint = 4096")
        connection.execute("PRAGMA journal_size_limit = 67108864")
        _migrate(connection, version, migrations)
        if not version:
            vacuuming.drop_mark(connection)
    except (OSError, sqlite3.Error, ConfigError) as error:
        if connection:
            connection.close()
        if isinstance(error, ConfigError):
            raise
        raise ConfigError(f"cannot open the store {path}: {error}") from None
    return connection


def _migrate(connection: Connection, version: int, migrations: Sequence[str]) -> None:
    _finish_conversions(connection)  # An earlier server may have died in the middle of it.
    for number, script in enumerate(migrations[version:], start=version + 1):
        connection.executescript(
            f"BEGIN IMMEDIATE; {script}; PRAGMA application_id = {_APPLICATION_ID};"
            f"PRAGMA user_version = {number}; COMMIT;"
        )
        _finish_conversions(connection)


def _finish_conversions(connection: Connection) -> None:
    tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
    finish_conversions(tables.__contains__, partial(_in_transaction, connection, "BEGIN IMMEDIATE"))


def connect(path: Path) -> Connection:
    # Group commits use one statement for each size of group, hence the large cache.
    return sqlite3.connect(
        path,
        factory=Connection,
        isolation_level=None,
        check_same_thread=False,
        cached_statements=512,
    )


def check_is_store(connection: Connection, path: Path) -> None:
    if not _format_version(connection, path, len(bundled_migrations(__package__))):
        raise ConfigError(f"{path} is empty")


def _format_version(connection: Connection, path: Path, newest: int) -> int:
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    ours = connection.execute("PRAGMA application_id").fetchone()[0] == _APPLICATION_ID
    if not ours and (version or connection.execute("SELECT 1 FROM sqlite_master").fetchone()):
        raise ConfigError(f"{path} is a SQLite database, but not a toolkernel store")
    check_format(path, version, newest)
    return version

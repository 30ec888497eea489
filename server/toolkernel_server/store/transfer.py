"""Backs up a SQLite store while it is in use, and vacuums it or moves it when it is not."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from toolkernel_server.errors import ConfigError
from toolkernel_server.store.sqlite.database import (
    Connection,
    SqliteDatabase,
    check_is_store,
    connect,
)


def back_up(store: Path, destination: Path) -> None:
    """Copy a snapshot of the store. The destination appears only once it is whole."""
    if destination.exists():
        raise ConfigError(f"{destination} exists; a backup replaces nothing")
    partial = destination.with_name(f"{destination.name}.{os.getpid()}.partial")
    with _reading(store) as source:
        try:
            partial.touch(0o600)
            with closing(connect(partial)) as copy:
                source.backup(copy)
            partial.rename(destination)
        finally:
            partial.unlink(missing_ok=True)


def vacuum(store: Path) -> None:
    """Write the store anew, which leaves no trace of what was erased or pruned."""
    with _reading(store) as connection, closing(SqliteDatabase(store)):
        connection.execute("VACUUM")
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def copy_to_postgres(store: Path, url: str) -> dict[str, int]:
    """Copy into an empty store in one transaction, and return each table's number of rows."""
    import psycopg

    from toolkernel_server.store.postgres.connections import connect_and_migrate, describe

    # Opening the database migrates it, and keeps servers out during the copy.
    with _reading(store) as source, closing(SqliteDatabase(store)):
        listing = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
        counts = {name: 0 for (name,) in source.execute(listing) if name != "owners"}
        try:
            with connect_and_migrate(url) as target, target.transaction():
                target.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
                target.execute(f"LOCK {', '.join(counts)}")
                if any(target.execute(f"SELECT 1 FROM {t} LIMIT 1").fetchone() for t in counts):
                    raise ConfigError("the PostgreSQL store is not empty")
                for table in counts:
                    rows = source.execute(f"SELECT * FROM {table}")
                    columns = [column[0] for column in rows.description]
                    with target.cursor().copy(
                        f"COPY {table} ({', '.join(columns)}) FROM STDIN"
                    ) as copy:
                        for row in rows:
                            # An epoch of the old store could be a live replica's in the new.
                            pairs = zip(columns, row, strict=True)
                            copy.write_row(
                                [0 if name == "owner" else value for name, value in pairs]
                            )
                            counts[table] += 1
        except psycopg.Error as error:
            raise ConfigError(f"nothing was copied: {describe(error)}") from None
    return counts


@contextmanager
def _reading(store: Path) -> Iterator[Connection]:
    if not store.is_file():
        raise ConfigError(f"there is no SQLite store at {store}")
    try:
        with closing(connect(store)) as connection:
            check_is_store(connection, store)
            yield connection
    except (OSError, sqlite3.Error) as error:
        raise ConfigError(f"cannot copy {store}: {error}") from None

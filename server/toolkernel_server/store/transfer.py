"""Backs up a SQLite store while it is in use, and vacuums, moves or restores one that is not."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from toolkernel_server.errors import ConfigError, StoreError
from toolkernel_server.store.sql.database import Database, Sql
from toolkernel_server.store.sql.restoring import note_restore
from toolkernel_server.store.sqlite import vacuuming
from toolkernel_server.store.sqlite.database import (
    Connection,
    SqliteDatabase,
    check_is_store,
    connect,
    mark_as_backup,
)
from toolkernel_server.world import World

TABLES = """
    SELECT name FROM sqlite_master
    WHERE type = 'table' AND name NOT LIKE 'sqlite%' AND name NOT LIKE 'words_index%'
"""
"""This lists the tables that PostgreSQL has too. It makes its own index of the words."""
_LEASE = 60.0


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
                mark_as_backup(copy)
            partial.rename(destination)
        finally:
            partial.unlink(missing_ok=True)


def mark_restored(store: Path | str) -> None:
    """Have a store that was restored by other means, a file or a URL, stop what was unfinished."""
    if isinstance(store, Path):
        with _reading(store):
            database: Database = SqliteDatabase(store, World())
    else:
        from toolkernel_server.store.postgres.database import PostgresDatabase

        database = PostgresDatabase(store, _LEASE, World())

    def work(sql: Sql) -> None:
        # The backup's own servers are gone, and one that is alive must not keep its calls.
        sql.execute("DELETE FROM owners WHERE epoch != ?", (database.epoch,))
        note_restore(sql)

    with closing(database):
        try:
            database.write((), work, notify_owner=True)
        except StoreError as error:
            raise ConfigError(f"nothing has changed: {error}") from None


def vacuum(store: Path) -> None:
    """Write the store anew, which leaves no trace of what was erased or pruned."""
    with _reading(store), closing(SqliteDatabase(store, World())) as database:
        try:
            database.purge_index()
        except StoreError as error:
            raise ConfigError(f"cannot vacuum {store}: {error}") from None
        vacuuming.vacuum(store)


def copy_to_postgres(store: Path, url: str) -> dict[str, int]:
    """Copy into an empty store in one transaction, and return each table's number of rows."""
    import psycopg

    from toolkernel_server.store.postgres.connections import connect_and_migrate, describe

    # Opening the database migrates it, and keeps servers out during the copy.
    with _reading(store) as source, closing(SqliteDatabase(store, World())):
        counts = {name: 0 for (name,) in source.execute(TABLES) if name != "owners"}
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

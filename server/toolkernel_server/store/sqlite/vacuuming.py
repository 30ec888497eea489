"""Writes a store anew, while no server uses it.

A store that was made before format 7 needs that once before an erasure can be complete. It may
have been written without `secure_delete`, so the migration marks it with the view `vacuum_is_due`.
"""

import logging
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from toolkernel_server.errors import ConfigError
from toolkernel_server.units import MIB

_log = logging.getLogger("toolkernel")

_MAX_BYTES_AT_START = 512 * MIB


def is_due(connection: sqlite3.Connection) -> bool:
    query = "SELECT 1 FROM sqlite_master WHERE name = 'vacuum_is_due'"
    return bool(connection.execute(query).fetchall())


def drop_mark(connection: sqlite3.Connection) -> None:
    connection.execute("DROP VIEW IF EXISTS vacuum_is_due")


def vacuum(path: Path) -> None:
    """If this fails, it gives back the room that it took, and raises ConfigError."""
    try:
        # The store's own writer would keep the copy in memory.
        with closing(sqlite3.connect(path, isolation_level=None)) as connection:
            connection.execute("PRAGMA secure_delete = ON")
            try:
                connection.execute("VACUUM")
                drop_mark(connection)
            finally:
                connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    except sqlite3.Error as error:
        raise ConfigError(
            f"cannot vacuum {path}: {error}; a vacuum needs up to {path.stat().st_size // MIB + 1}"
            " MiB beside the store, and as much again in $SQLITE_TMPDIR or /var/tmp"
        ) from None


def vacuum_if_quick(path: Path) -> None:
    """A server starts whether or not this works. Its erasures say if a vacuum is still due."""
    size = path.stat().st_size
    if size <= _MAX_BYTES_AT_START and 3 * size < shutil.disk_usage(path).free:
        try:
            vacuum(path)
        except ConfigError as error:
            _log.warning("%s", error)

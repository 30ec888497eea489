"""Connects to PostgreSQL, migrates the store, and checks the role's rights."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.types.numeric import Int8BinaryDumper

from toolkernel_server.errors import ConfigError
from toolkernel_server.store.postgres.encodings import adapt_to_encoding
from toolkernel_server.store.sql.conversions import finish_conversions
from toolkernel_server.store.sql.database import (
    DatabaseClock,
    Rows,
    Sql,
    bundled_migrations,
    check_format,
)
from toolkernel_server.store.sql.dialects import POSTGRES

Connection = psycopg.Connection[Any]

# A replica that freezes inside a transaction holds its scopes' locks for this many seconds.
IDLE_TIMEOUT = 3

_SETTINGS = {
    "idle_in_transaction_session_timeout": f"{IDLE_TIMEOUT}s",
    "synchronous_commit": "on",
    # A transaction that has waited for a lock must see what the lock's last holder wrote.
    "default_transaction_isolation": "read committed",
}
# A plan that is made for an empty table is kept as the table grows, so make the one that scales.
_SETTINGS |= dict.fromkeys(["enable_seqscan", "enable_hashjoin", "enable_mergejoin", "jit"], "off")
_TIMEOUTS = {"connect_timeout": 3, "tcp_user_timeout": 5000, "keepalives_idle": 5}
_MIGRATION_LOCK = (int.from_bytes(b"TKRN"), 0)

_MISSING_RIGHTS = """
    SELECT privilege || ' on ' || name
    FROM unnest($1::text[]) name, unnest('{SELECT, INSERT, UPDATE, DELETE}'::text[]) privilege
    WHERE NOT has_table_privilege(to_regclass(name), privilege)
    UNION ALL
    SELECT 'EXECUTE on ' || proname FROM pg_proc
    WHERE proname = 'pg_terminate_backend' AND pg_function_is_visible(oid)
        AND NOT has_function_privilege(oid, 'EXECUTE')
"""


def connect(url: str) -> Connection:
    options: dict[str, Any] = {
        "application_name": "toolkernel",
        **_TIMEOUTS,
        **conninfo_to_dict(url),
        "client_encoding": "UTF8",
    }
    connection = psycopg.connect(autocommit=True, cursor_factory=psycopg.RawCursor, **options)
    connection.prepared_max = 512  # One statement for each size of group.
    connection.prepare_threshold = 1
    # The driver would type each integer by its size, and prepare each mix of sizes separately.
    connection.adapters.register_dumper(int, Int8BinaryDumper)
    with _closing_on_error(connection):
        connection.execute("; ".join(f"SET {key} = '{value}'" for key, value in _SETTINGS.items()))
        adapt_to_encoding(connection)
    return connection


def connect_and_migrate(url: str) -> Connection:
    """Connect to a store of the newest format. Replicas migrate in turn. Raises ConfigError."""
    try:
        conninfo_to_dict(url)
    except psycopg.Error:  # Its message would quote the password.
        raise ConfigError("the store's URL is not one that PostgreSQL can read") from None
    migrations = bundled_migrations(__package__)
    with refusing_to_start():
        connection = connect(url)
        with _closing_on_error(connection):
            # The lock is the session's, because a migration takes many transactions.
            connection.execute("SELECT pg_advisory_lock($1::int, $2::int)", _MIGRATION_LOCK)
            _migrate(connection, migrations)
            connection.execute("SELECT pg_advisory_unlock($1::int, $2::int)", _MIGRATION_LOCK)
            _check_rights(connection, migrations)
    return connection


@contextmanager
def refusing_to_start() -> Iterator[None]:
    """Turn the database's errors into ConfigError."""
    try:
        yield
    except psycopg.Error as error:
        raise ConfigError(f"cannot open the store: {describe(error)}") from None


@contextmanager
def _closing_on_error(connection: Connection) -> Iterator[None]:
    try:
        yield
    except BaseException:
        connection.close()
        raise


def _migrate(connection: Connection, migrations: Sequence[str]) -> None:
    # CREATE TABLE IF NOT EXISTS would need the right to create tables even if this one exists.
    exists = _has_table(connection, "toolkernel_format")
    [[version]] = connection.execute("SELECT count(*) FROM toolkernel_format") if exists else [[0]]
    check_format("in PostgreSQL", version, len(migrations))
    try:
        if not exists:
            connection.execute("CREATE TABLE toolkernel_format (version int NOT NULL)")
        _finish_conversions(connection)  # An earlier replica may have died in the middle of it.
        for number, script in enumerate(migrations[version:], start=version + 1):
            with connection.transaction():
                connection.execute(script)
                connection.execute("INSERT INTO toolkernel_format VALUES ($1)", (number,))
            _finish_conversions(connection)
    except psycopg.errors.InsufficientPrivilege as error:
        task = (
            f"the store must be migrated from format {version} to {len(migrations)}"
            if version < len(migrations)
            else "the store's interrupted migration must be finished"
        )
        raise ConfigError(
            f"{task}, which the role {connection.info.user} may not do ({describe(error)}); "
            "start a server once with a role that may create and alter its tables"
        ) from None


def _finish_conversions(connection: Connection) -> None:
    def transact(work: Callable[[Sql], Any]) -> Any:
        with connection.transaction():
            return work(Transaction(connection))

    finish_conversions(partial(_has_table, connection), transact)


def _has_table(connection: Connection, name: str) -> bool:
    [[exists]] = connection.execute("SELECT to_regclass($1) IS NOT NULL", (name,))
    return bool(exists)


def _check_rights(connection: Connection, migrations: Sequence[str]) -> None:
    """Find now what would otherwise fail much later, at the first plan or the first takeover."""
    tables = sorted(set(re.findall(r"CREATE TABLE (\w+)", "".join(migrations))))
    if missing := [right for (right,) in connection.execute(_MISSING_RIGHTS, (tables,))]:
        raise ConfigError(
            f"cannot open the store: the role {connection.info.user} lacks {', '.join(missing)}"
        )


def describe(error: Exception) -> str:
    return str(error).partition("\n")[0]


class Transaction:
    """Runs the store's statements on a connection that has begun a transaction."""

    dialect = POSTGRES
    clock: DatabaseClock

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def execute(self, statement: str, parameters: Sequence[Any] = (), /) -> Rows:
        return self._connection.execute(_numbered(statement), parameters, binary=True)


@lru_cache(1024)
def _numbered(statement: str) -> str:
    """Write the parameters as $1, $2 and so on, which is the only form that PostgreSQL takes."""
    first, *rest = statement.split("?")
    return first + "".join(f"${number}{text}" for number, text in enumerate(rest, start=1))

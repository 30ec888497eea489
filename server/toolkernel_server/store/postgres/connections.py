"""Connections, migrations, and SQLite's way of writing a statement."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import count
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from toolkernel_server.model.errors import ConfigError
from toolkernel_server.store.sql.database import Rows, bundled_migrations, check_format

Connection = psycopg.Connection[Any]

# A replica that freezes inside a transaction holds its scopes' locks for no longer than this.
_SETTINGS = {"idle_in_transaction_session_timeout": "3s", "synchronous_commit": "on"}
# A plan that is made for an empty table is kept as the table grows, so make the one that scales.
_SETTINGS |= dict.fromkeys(["enable_seqscan", "enable_hashjoin", "enable_mergejoin", "jit"], "off")
_TIMEOUTS = {"connect_timeout": 3, "tcp_user_timeout": 5000, "keepalives_idle": 5}
_MIGRATION_LOCK = (int.from_bytes(b"TKRN"), 0)


def connect(url: str) -> Connection:
    options: dict[str, Any] = {
        "application_name": "toolkernel",
        **_TIMEOUTS,
        **conninfo_to_dict(url),
    }
    connection = psycopg.connect(autocommit=True, cursor_factory=psycopg.RawCursor, **options)
    connection.prepared_max = 512  # One statement for each size of group.
    connection.execute("; ".join(f"SET {name} = '{value}'" for name, value in _SETTINGS.items()))
    return connection


def connect_and_migrate(url: str) -> Connection:
    """Replicas that start together take turns. Raises ConfigError."""
    try:
        conninfo_to_dict(url)
    except psycopg.Error:  # Its message would quote the password.
        raise ConfigError("the store's URL is not one that PostgreSQL can read") from None
    migrations = bundled_migrations(__package__)
    try:
        connection = connect(url)
        with connection.transaction():
            connection.execute("SELECT pg_advisory_xact_lock($1, $2)", _MIGRATION_LOCK)
            connection.execute(
                "CREATE TABLE IF NOT EXISTS toolkernel_format (version int NOT NULL)"
            )
            [[version]] = connection.execute("SELECT count(*) FROM toolkernel_format")
            check_format("in PostgreSQL", version, len(migrations))
            for number, script in enumerate(migrations[version:], start=version + 1):
                connection.execute(script)
                connection.execute("INSERT INTO toolkernel_format VALUES ($1)", (number,))
    except psycopg.Error as error:
        raise ConfigError(f"cannot open the store: {describe(error)}") from None
    return connection


def describe(error: Exception) -> str:
    return str(error).partition("\n")[0]


class Translating:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def execute(self, statement: str, parameters: Sequence[Any] = (), /) -> Rows:
        return self._connection.execute(_translated(statement), parameters, binary=True)


@lru_cache(1024)
def _translated(statement: str) -> str:
    numbers = count(1)
    statement = re.sub(r"INDEXED BY \w+|CROSS ", "", statement).replace(" AS BLOB)", " AS bytea)")
    return re.sub(r"\?", lambda _: f"${next(numbers)}", statement)

"""Opens the store that a path or a URL names."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from importlib.util import find_spec
from pathlib import Path

from toolkernel_server.errors import ConfigError
from toolkernel_server.store.protocol import ReplicaListener
from toolkernel_server.store.sql.store import SqlStore
from toolkernel_server.store.sqlite.database import SqliteDatabase
from toolkernel_server.world import World


@asynccontextmanager
async def open_store(
    name: str, base_dir: Path, lease: float, listeners: list[ReplicaListener], world: World
) -> AsyncIterator[SqlStore]:
    """The caller may add to `listeners` after the store has opened. Raises ConfigError."""
    if "://" not in name:
        async with aclosing(SqlStore(SqliteDatabase(base_dir / name, world))) as store:
            yield store
        return
    check_postgres(name)
    from toolkernel_server.store.postgres.database import PostgresDatabase
    from toolkernel_server.store.postgres.membership import Membership

    database = await asyncio.to_thread(PostgresDatabase, name, lease, world)
    async with aclosing(SqlStore(database)) as store:
        membership = Membership(database, listeners)
        try:
            yield store
        finally:
            membership.leave()


def check_postgres(url: str) -> None:
    if not url.startswith(("postgresql://", "postgres://")):
        raise ConfigError("the store must be the path of a file, or a postgresql:// URL")
    if not find_spec("psycopg"):
        raise ConfigError("for PostgreSQL, install toolkernel with its `postgres` extra")

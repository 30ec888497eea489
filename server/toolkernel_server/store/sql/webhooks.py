"""Stores how far each webhook has come. Its owner is an epoch, as in `ownership.py`."""

from typing import NamedTuple

from toolkernel_server.store.sql.committer import Committer
from toolkernel_server.store.sql.database import Database, Sql
from toolkernel_server.store.sql.queries import log_bounds
from toolkernel_server.store.sql.readers import NO_SCOPE, Readers

_BY_KEY = "scope = ? AND id = ?"
_CLAIMABLE = f"{_BY_KEY} AND (owner = ? OR owner NOT IN (SELECT epoch FROM owners))"


class WebhookKey(NamedTuple):
    scope: str
    id: str


class SqlWebhookStore:
    """Each webhook has a cursor in its scope's log, and at most one owner among the replicas."""

    def __init__(self, database: Database, committer: Committer, readers: Readers) -> None:
        self._database = database
        self._committer = committer
        self._read = readers.read

    async def register(self, key: WebhookKey) -> None:
        """Give a new webhook a cursor at the end of the log."""

        def job(sql: Sql) -> None:
            head, _ = log_bounds(sql, key.scope)
            statement = "INSERT INTO webhooks VALUES (?, ?, 0, ?) ON CONFLICT DO NOTHING"
            sql.execute(statement, (*key, head))

        await self._committer.run(key.scope, job)

    async def claim(self, key: WebhookKey) -> int | None:
        """Become the owner and return the cursor, or return None if another server owns it."""
        epoch = self._database.epoch

        def job(sql: Sql) -> int | None:
            statement = f"UPDATE webhooks SET owner = ? WHERE {_CLAIMABLE} RETURNING delivered"
            claimed = sql.execute(statement, (epoch, *key, epoch)).fetchall()
            return claimed[0][0] if claimed else None

        # The replicas that do not own it ask often, so they read before they write.
        query = f"SELECT owner, delivered FROM webhooks WHERE {_CLAIMABLE}"
        found = await self._read(NO_SCOPE, lambda sql: sql.execute(query, (*key, epoch)).fetchone())
        if found is None:
            return None
        return int(found[1]) if found[0] == epoch else await self._committer.run(key.scope, job)

    async def advance(self, key: WebhookKey, cursor: int, *, keep: bool = True) -> None:
        """Move the cursor, if this server is the owner. Without `keep`, also give up ownership."""
        epoch = self._database.epoch
        statement = f"UPDATE webhooks SET delivered = ?, owner = ? WHERE {_BY_KEY} AND owner = ?"
        values = (cursor, epoch if keep else 0, *key, epoch)
        await self._committer.run(key.scope, lambda sql: bool(sql.execute(statement, values)))

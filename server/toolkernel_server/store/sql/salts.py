"""The store's own secret, which goes into the idempotency keys of masked calls."""

from toolkernel_server.store.sql.database import Sql


def read(sql: Sql) -> str:
    return str(sql.execute("SELECT coalesce(min(salt), '') FROM salts").fetchone()[0])


def propose(sql: Sql, salt: str) -> None:
    sql.execute("INSERT INTO salts VALUES (0, ?) ON CONFLICT DO NOTHING", (salt,))

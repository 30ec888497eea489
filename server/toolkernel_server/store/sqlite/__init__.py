"""The embedded store."""

from toolkernel_server.store.sqlite.store import SqliteStore

__all__ = ["SqliteStore"]

"""What the erasure of a session needs of a store."""

from typing import Protocol

from toolkernel import DeletedSession, Erasure


class ErasureStore(Protocol):
    async def begin(self, scope: str, session_id: str, erasure: Erasure) -> DeletedSession | None:
        """Record that a session is to be erased. Return None if any of its work is unfinished."""

    async def finish(self, scope: str, session_id: str) -> bool:
        """Erase the rest of a session. Return whether the database's files have no trace of it.

        This raises RefusedError if the disk has too little room for that just now.
        """

    async def unfinished(self) -> list[tuple[str, str]]:
        """Return the scope and the session of each erasure that has begun and not finished."""

"""A load of erasures, for the isolation table and the soak's noisy tenant."""

import asyncio
import uuid

from benchmarks.measure import Scale
from benchmarks.servers import Server
from toolkernel import AsyncClient

_AT_ONCE, _FILLED = 30, 10


async def erase_at_once(client: AsyncClient, size: int) -> None:
    """Have the tool `produce` store this many bytes, and then erase thirty sessions at once.

    A third of them hold those bytes, and the others do not exist.
    """
    sessions = [uuid.uuid4().hex for _ in range(_AT_ONCE)]
    for id in sessions[:_FILLED]:
        await client.execute("produce", {"size": size // _FILLED}, session_id=id)
    await asyncio.gather(*map(client.delete_session, sessions))


def _erasures(server: Server, scale: Scale) -> None:
    async def send() -> None:
        async with AsyncClient(server.address, token="noisy") as noisy:
            await noisy.execute("produce", {"size": scale.of(50 * 2**20)})  # This stays.
            await erase_at_once(noisy, scale.of(20_000_000, 100))

    asyncio.run(send())


LOADS = {"30 erasures at once, on a store of 70 MiB": _erasures}

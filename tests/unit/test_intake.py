import asyncio
from types import SimpleNamespace

from toolkernel_server.transports.grpc import intake


async def test_senders_that_stall_do_not_hold_up_their_scope(monkeypatch):
    monkeypatch.setattr(intake, "_SLOW_READ", 0.01)
    reader, begun, sent = intake.Intake(1000), asyncio.Queue(), asyncio.Event()

    async def read():
        begun.put_nowait(None)
        await sent.wait()
        return b"request"

    count = 3 * intake._READS_PER_SCOPE
    reads = asyncio.gather(*[reader.read("s", SimpleNamespace(read=read)) for _ in range(count)])
    async with asyncio.timeout(30):
        for _ in range(count):
            await begun.get()
    sent.set()
    assert await reads == [(b"request", None)] * count

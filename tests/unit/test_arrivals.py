import asyncio

from toolkernel_server.transports.grpc.batching import RequestBatcher


async def test_a_lone_request_is_not_held_even_after_a_burst():
    batcher = RequestBatcher()
    await asyncio.gather(*[batcher.gather() for _ in range(20) if batcher.enter()])
    for _ in range(20):
        batcher.leave()
    held = []
    for _ in range(3):
        held.append(batcher.enter())
        await (batcher.gather() if held[-1] else asyncio.sleep(0))
        batcher.leave()
    assert held == [True, False, False]


async def test_a_request_that_hangs_up_holds_up_none_of_its_cohort():
    batcher = RequestBatcher()
    first, *others = [batcher.gather() for _ in range(8) if batcher.enter()]
    first.cancel()
    assert await asyncio.gather(*others) == [None] * 4

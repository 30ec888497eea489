import asyncio

import pytest

from toolkernel_server.kernel.scheduling.arrivals import Arrivals
from toolkernel_server.world import World


async def test_a_lone_request_is_not_held_even_after_a_burst():
    arrivals = Arrivals(World())
    turns = [arrivals.enter("s", 1) for _ in range(12)]
    await asyncio.gather(*filter(None, turns))
    for turn in turns:
        arrivals.leave("s", turn)
    held = []
    for _ in range(3):
        held.append(bool(turn := arrivals.enter("s", 1)))
        await (turn or asyncio.sleep(0))
        arrivals.leave("s", turn)
    assert held == [True, False, False]


async def test_a_request_that_hangs_up_holds_up_none_of_its_group():
    arrivals = Arrivals(World())
    first, *others = filter(None, [arrivals.enter("s", 1) for _ in range(8)])
    first.cancel()
    assert await asyncio.gather(*others) == [None] * 4


async def test_a_backlog_delays_only_its_own_scope_and_keeps_its_order():
    arrivals, order = Arrivals(World()), []

    async def request(scope, number):
        if turn := arrivals.enter(scope, 1):
            await turn
        order.append((scope, number))
        await asyncio.sleep(0)
        arrivals.leave(scope, turn)

    sent = [
        (s, n) for s, count in (("flood", 500), ("busy", 10), ("quiet", 1)) for n in range(count)
    ]
    await asyncio.gather(*(request(*each) for each in sent))
    assert order.index(("quiet", 0)) < 10
    assert order.index(("busy", 9)) < 30
    assert [n for scope, n in order if scope == "flood"] == list(range(500))


async def test_calls_that_are_slow_to_be_recorded_do_not_stop_the_backlog():
    arrivals = Arrivals(World())
    turns = list(filter(None, [arrivals.enter("s", 1) for _ in range(100)]))
    assert len(await asyncio.gather(*turns)) == 97


@pytest.mark.parametrize(("others", "expected"), [([], 32), (["other"], 4)])
async def test_only_a_scope_that_is_alone_gets_a_group_ahead(others, expected, monkeypatch):
    monkeypatch.setattr(Arrivals, "_wait_for_idleness", lambda *_: is_waiting.set())
    arrivals, is_waiting = Arrivals(World()), asyncio.Event()
    for scope in others:
        arrivals.enter(scope, 1)
    turns = list(filter(None, [arrivals.enter("s", 1) for _ in range(100)]))
    await is_waiting.wait()
    assert sum(turn.done() for turn in turns) == expected

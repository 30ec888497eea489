"""A client leaves a server that drains, if it has another to go to.

The servers here have a store each, which shows where a call went.
"""

import asyncio
import signal
from functools import partial

import pytest

from tests.support.balancer import Balancer
from tests.support.calls import Session, eventually
from toolkernel import AsyncClient, Client, Event, EventSink, ToolCall, UnavailableError


class OnThreads:
    """A blocking client, whose methods are awaited like the other's."""

    def __init__(self, *arguments, **options):
        self._client = Client(*arguments, **options)

    def __getattr__(self, name):
        return partial(asyncio.to_thread, getattr(self._client, name))


@pytest.fixture(params=[OnThreads, AsyncClient])
async def connect(request):
    clients = []

    def connect(target, **options):
        clients.append(request.param(target, **options))
        return clients[-1]

    yield connect
    for client in clients:
        await client.close()


async def drain_during(calling, server, ids):
    """Begin to drain once the calls are running. Return the task that waits for them."""
    waiting, session = asyncio.gather(*calling), Session(server.client(), "s")
    for id in ids:
        await asyncio.to_thread(session.next, "tool_progress", id)
    health = server.health()
    server.signal(signal.SIGTERM)
    assert "NOT_SERVING" in health
    return waiting


@pytest.mark.slow
@pytest.mark.parametrize("route", ["addresses", "balancer"])
async def test_new_calls_move_while_running_ones_finish(
    connect, start_server, server, session, ledger, route
):
    draining, sink = start_server(drain_timeout=600), EventSink()
    sink.on(Event, lambda event: None)
    addresses = [draining.address, server.address]
    # The two stand for replicas, but have a log each. A cursor from the first must be in the past.
    server.client().execute_batch([ToolCall.of("echo")] * 10)
    with Balancer(addresses) as balancer:
        target = balancer.address if route == "balancer" else f"ipv4:{','.join(addresses)}"
        client = connect(target, reconnect_timeout=10)
        running = await drain_during(
            [client.execute("charge", ledger.held, id=id, session_id="s") for id in "ab"],
            draining,
            "ab",
        )
        moved = [client.execute("echo", session_id=session.id, sink=sink) for _ in range(3)]
        assert all(result.is_success for result in await asyncio.gather(*moved))
        assert len(session.client.list_calls(session_id=session.id).calls) == 3
        ledger.release()
        assert all(result.is_success for result in await running)
    assert len(ledger.lines) == 2


@pytest.mark.slow
async def test_a_lone_server_that_drains_still_answers_what_it_can(connect, start_server, ledger):
    server = start_server(drain_timeout=600)
    Session(server.client(), "s").start("charge", ledger.held, id="keeps it up")
    with Balancer([server.address]) as balancer:
        client = connect(balancer.address, reconnect_timeout=0)
        before = await client.execute("echo", id="before")
        charge = client.execute("charge", ledger.held, id="c", session_id="s")
        running = await drain_during([charge], server, "c")
        for _ in range(50):
            with pytest.raises(UnavailableError, match="unavailable: it is shutting down"):
                await client.execute("echo")
        assert balancer.accepted < 50, "a refusal must not cost a connection each time"
        eventually(lambda: len(balancer.open) == 1)
        assert await client.execute("echo", id="before") == before
        assert (await client.get_call("before")).result == before
        assert await client.cancel("c", session_id="s") == 1
        assert (await running)[0].is_cancelled


async def test_the_old_connection_closes_after_its_last_call(connect, start_server, server, ledger):
    draining = start_server(drain_timeout=600)
    Session(draining.client(), "s").submit("hang", id="keeps it up", wait=False)
    with Balancer([draining.address, server.address]) as balancer:
        client = connect(balancer.address, reconnect_timeout=10)
        charge = client.execute("charge", ledger.held, id="c", session_id="s")
        running = await drain_during([charge], draining, "c")
        assert (await client.execute("echo")).is_success
        assert len(balancer.open) == 2
        ledger.release()
        await running
        eventually(lambda: len(balancer.open) == 1)

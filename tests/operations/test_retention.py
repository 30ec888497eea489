"""Pruning, erasure and cursors hold whatever the clocks say."""

import asyncio
from contextlib import asynccontextmanager
from datetime import timedelta

import pytest

from tests.support.plans import task
from tests.support.servers import TOOLS, Server
from toolkernel import AsyncClient
from toolkernel_server.api.dispatch import Api
from toolkernel_server.assembly import open_kernel
from toolkernel_server.config.loading import default_config
from toolkernel_server.store.protocol import Retention
from toolkernel_server.store.sql import pruning
from toolkernel_server.transports.in_process import InProcessTransport
from toolkernel_server.world import World

HOUR, YEAR = 3600, 365 * 86400


class Clock(World):
    """`error` moves the time of day alone, and `passed` the monotonic clock too."""

    error = passed = 0

    def now(self):
        return super().now() + timedelta(seconds=self.error + self.passed)

    def monotonic(self):
        return super().monotonic() + self.passed


@asynccontextmanager
async def kernel_with(clock, store):
    config = default_config().with_module(str(TOOLS)).with_store(str(store))
    async with open_kernel(config, world=clock) as running:
        await running.start()
        api = Api(running.kernel, running.runs, running.views, authenticator=None)
        async with AsyncClient(_transport=InProcessTransport(api)) as client:
            client.prune = lambda age=HOUR: running.kernel._store.prune(Retention(age, age))
            yield client


async def kept(client):
    return {call.id for call in (await client.list_calls()).calls}


async def test_what_ends_while_the_clock_is_a_year_ahead_holds_up_no_pruning(tmp_path):
    async with kernel_with(clock := Clock(), tmp_path / "store.db") as client:
        await client.prune()
        await client.execute("echo", id="before")
        clock.error = YEAR
        await client.execute("echo", id="ahead")
        await client.plans.run({"tasks": [task("a", "echo")]}, run_id="r")
        await client.record_model_view({}, session_id="s", turn=1)
        await client.prune()
        assert await kept(client) == {"before", "ahead", "r/a"}  # Nor does the leap prune any.
        clock.error = 0
        await client.execute("echo", id="after")
        await client.prune()
        clock.passed = 2 * HOUR
        await client.execute("echo", id="young")
        await client.prune()
        assert await kept(client) == {"r/a", "young"}
        for _ in range(3):  # A run has no later one to vouch for its age, and is kept for longer.
            clock.passed += 2 * HOUR
            await client.prune()
        assert not await kept(client)
        assert not (await client.plans.list_runs()).runs
        assert not await client.list_model_views("s")


async def test_only_a_scope_with_something_to_prune_gets_a_step(tmp_path, monkeypatch):
    store = Server.cluster.new_database() if Server.cluster else tmp_path / "store.db"
    stepped, prune = set(), pruning.prune

    def step(sql, scope, **options):
        stepped.add(scope)
        return prune(sql, scope, **options)

    async with kernel_with(World(), store) as client:
        await client.execute("echo")
        await client.plans.run({"tasks": [task("a", "echo")]})
        monkeypatch.setattr(pruning, "prune", step)
        await client.prune()
        assert stepped == {""}
        await client.prune(0)
        assert stepped == {"", "default"}
        assert not await kept(client)


@pytest.mark.slow
async def test_a_start_with_the_clock_set_back_loses_nothing(tmp_path):
    for number, error in enumerate([0, -YEAR, 0]):
        clock = Clock()
        clock.error = error
        async with kernel_with(clock, tmp_path / "store.db") as client:
            await client.execute("echo", id=f"c{number}")
            if not number:
                await client.plans.run({"tasks": [task("a", "echo")]}, run_id="r")
                await client.record_model_view({}, session_id="s", turn=1)
            await client.prune()
            assert await kept(client) == {"r/a", *(f"c{n}" for n in range(number + 1))}
            assert await client.list_model_views("s")


async def test_a_clock_that_was_set_back_cancels_no_later_call(tmp_path):
    async with kernel_with(clock := Clock(), tmp_path / "store.db") as client:
        clock.error = YEAR
        await client.cancel(session_id="s")
        clock.error = 0
        assert (await client.execute("echo", session_id="s")).is_success


async def test_a_model_view_from_a_clock_that_is_ahead_is_erased(tmp_path):
    store = Server.cluster.new_database() if Server.cluster else tmp_path / "store.db"
    async with kernel_with(clock := Clock(), store) as client:
        clock.error = 5
        await client.record_model_view({}, session_id="s", turn=1)
        clock.error = 0
        assert (await client.delete_session("s")).view_count == 1
        assert not await client.list_model_views("s")


@pytest.mark.interop
@pytest.mark.parametrize("error", [YEAR, -YEAR])
async def test_a_replicas_own_clock_has_no_say_in_retention(cluster, error):
    url, wrong = cluster.new_database(), Clock()
    wrong.error = error
    async with kernel_with(Clock(), url) as right, kernel_with(wrong, url) as other:
        await right.execute("echo", id="a")
        await other.execute("echo", id="b")
        await asyncio.gather(right.prune(), other.prune())
        assert await kept(right) == {"a", "b"}

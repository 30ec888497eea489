"""Crashes and drains a server after each commit of a scenario in turn, and checks every promise."""

import asyncio
from functools import partial
from itertools import count

import pytest

from tests.crash.scenarios import FEWEST_COMMITS, SURE_TO_SUCCEED
from tests.sim import simulate
from tests.sim.loop import Process


async def meets_the_fault(sim, scenario, how, commit):
    """False means that the scenario has fewer commits, and ran without a fault."""
    sim.configure(limits={"secrets_timeout": 900})
    a, acme, restarts = await sim.start("a"), sim.tenant(), []
    await asyncio.sleep(1)  # The server's first pruning is over.

    async def restart():
        if how == "drain":
            await a.drain()
        await a.start()

    def count_down(left):
        if left:
            return a.at_the_next("commit", partial(count_down, left - 1))
        if how == "crash":
            a.crash()
        return restarts.append(outside.spawn(restart()))

    outside = Process()  # A task that the server made would die with it.
    count_down(commit)
    await scenario(acme, acme.client)
    if not restarts:
        return False
    await restarts[0]
    await sim.check()
    if scenario in SURE_TO_SUCCEED:
        assert {ends[-1].state for ends in sim.history.runs.values()} == {"succeeded"}
    return True


@pytest.mark.parametrize("how", ["crash", "drain"])
@pytest.mark.parametrize("scenario", FEWEST_COMMITS)
def test_a_fault_after_each_commit(scenario, how):
    for commit in count(1):
        script = partial(meets_the_fault, scenario=scenario, how=how, commit=commit)
        if not simulate(script, is_shared=False):
            break
    assert commit > FEWEST_COMMITS[scenario]

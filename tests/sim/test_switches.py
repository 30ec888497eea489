"""A replica that has heard of EnableTool does not go back on it for an older answer."""

import asyncio

import pytest

from tests.sim import on_a_shared_store


@on_a_shared_store
@pytest.mark.parametrize("is_queued", [False, True])
async def test_a_late_refusal_of_a_start_denies_no_call_after_the_tool_is_enabled(sim, is_queued):
    a, b, acme = await sim.start("a"), await sim.start("b"), sim.tenant()
    early, late = acme.call("fetch"), acme.call("fetch")
    if is_queued:  # The early call is recorded, and waits for its policy before it starts.
        calls = [acme.call("charge", seconds=0.1), early]
        await acme.start_batch(b.client, calls, acme.batch(calls, 1, fail_fast=False))
    b.policy.hold()
    answers = [asyncio.create_task(acme.result_of(early, b.client))] if not is_queued else []
    await asyncio.sleep(0.5)
    b.commits.hold()
    b.policy.release()
    await b.commits.reached()
    outage = await acme.disable(a.client, "fetch")
    b.acknowledgements.hold()
    b.commits.release()
    await asyncio.sleep(0.5)
    await acme.enable(a.client, outage)
    await asyncio.sleep(0.5)
    b.policy.hold()
    answers.append(asyncio.create_task(acme.result_of(late, b.client)))
    await b.policy.reached()
    b.acknowledgements.release()
    await asyncio.sleep(0.01)
    b.policy.release()

    assert (await asyncio.gather(*answers))[-1].is_success

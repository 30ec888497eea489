import asyncio
import gc
from unittest.mock import Mock

from toolkernel import UnavailableError
from toolkernel_server.errors import StoreError
from toolkernel_server.kernel.registry import Registry


async def test_a_call_that_is_inherited_during_an_abort_is_left_for_the_next_owner():
    registry, runner = Registry(), Mock(run=asyncio.Event().wait)
    aborting = asyncio.create_task(registry.abort())
    asyncio.get_running_loop().call_soon(registry.launch, runner)
    await aborting
    assert (registry.runners, runner.release.call_count) == ({}, 1)


async def test_work_that_fails_during_an_abort_is_dropped_without_a_log_entry(caplog):
    registry, work = Registry(), asyncio.get_running_loop().create_future()
    answer = registry.run_detached(work, lambda outcome: outcome())
    aborting = asyncio.create_task(registry.abort())
    work.set_exception(StoreError("the lease has ended"))
    await aborting
    assert isinstance(answer.exception(), UnavailableError)
    del work, answer
    gc.collect()
    assert caplog.messages == []

"""Tools that keep state in their worker."""

import asyncio
from pathlib import Path

from tests.support.servers import executor
from tests.values import stateful_tools
from toolkernel_server import embed
from toolkernel_server.executors.python.finding import find_functions
from toolkernel_server.executors.python.state import shared_state

MODULE = Path(stateful_tools.__file__)


def test_the_source_shows_which_tools_keep_state():
    functions = find_functions(stateful_tools)
    state = shared_state({name: each.source for name, each in functions.items()})
    assert {name for name in state if state[name]} == {n for n in state if n.startswith("kept_")}
    assert len(state) == 21


async def test_parallel_calls_see_one_state(tmp_path):
    async with embed(MODULE, store=tmp_path / "store.db") as kernel:
        added = await asyncio.gather(*(kernel.execute("kept_add", {"item": n}) for n in range(4)))
        assert (await kernel.execute("kept_items")).output == [0, 1, 2, 3]
        assert (await kernel.execute("kept_size")).output == 4
        [worker] = {each.output for each in added}
        assert (await kernel.execute("free_rate", {"currency": "eur"})).output != worker


async def test_max_workers_leaves_the_choice_to_the_user(tmp_path):
    (config := tmp_path / "tools.toml").write_text(executor("python", module=MODULE, max_workers=1))
    async with embed(config, store=tmp_path / "store.db") as kernel:
        worker = (await kernel.execute("kept_add", {"item": 1})).output
        assert (await kernel.execute("free_rate", {"currency": "eur"})).output == worker

"""How a plan's time grows with its size."""

import time
from collections.abc import Iterator
from functools import partial
from itertools import pairwise

from benchmarks import load, servers
from benchmarks.measure import Row, Scale, compare, require
from toolkernel import Client, Edge, Plan, RunState, Task


def plans(scale: Scale) -> Iterator[Row]:
    small, large = scale.of(1000, 10), scale.of(10_000, 100)
    with servers.kernel() as kernel, Client(kernel.address) as client:
        for shape in ("chain", "fan-out"):
            sizes = {
                f"{shape} of {n:,}": partial(_seconds, client, shape, n) for n in (small, large)
            }
            yield from compare(scale, "s", sizes)
        yield from compare(
            scale,
            "calls/s",
            {
                "Execute": lambda: load.execute_rate(kernel, "add", large // 2),
                f"fan-out of {large:,}": lambda: large / _seconds(client, "fan-out", large),
            },
        )


def _seconds(client: Client, shape: str, size: int) -> float:
    """From sending the plan to having read every task back."""
    ids = [f"t{number}" for number in range(size)]
    tasks = [Task(id=id, tool_name="add", input_json='{"a":2,"b":3}') for id in ids]
    pairs = pairwise(ids) if shape == "chain" else ((ids[0], id) for id in ids[1:])
    plan = Plan(tasks=tasks, edges=[Edge(source=source, target=target) for source, target in pairs])
    began = time.perf_counter()
    run = client.plans.run(plan)
    seconds = time.perf_counter() - began
    outputs = [task.output_json for task in run.tasks]
    require(run.state is RunState.SUCCEEDED and outputs == ["5"] * size, "the run went wrong")
    return seconds

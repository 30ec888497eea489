"""A quiet tenant's latency, beside another that keeps a thousand calls in flight."""

import asyncio
import multiprocessing
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from statistics import quantiles

from benchmarks import clients, load, servers
from benchmarks.measure import Row, Scale, compare, require
from toolkernel import Client

_IN_FLIGHT, _BURST = 1000, 256
_MORE_THAN_NEEDED = 50_000
_CONFIG = f"""
tokens = [
    {{ token = "{load.TOKEN}", name = "quiet", scope = "quiet" }},
    {{ token = "busy", name = "busy", scope = "busy" }},
]
"""


def fairness(scale: Scale) -> Iterator[Row]:
    def slowest_percent() -> float:
        return 1000 * quantiles(load.execute(kernel, "add", count, 1).latencies, n=100)[-1]

    def burst() -> float:
        return 1000 * _BURST / asyncio.run(clients.client_tasks(kernel, _BURST, _BURST))

    def beside(flood: Callable[[servers.Server], None]) -> float:
        with _running(flood, kernel):
            bursts.append(burst())
            return slowest_percent()

    count, bursts = scale.of(400), list[float]()
    with servers.kernel(_CONFIG) as kernel:
        yield from compare(
            scale,
            "ms",
            {
                "99% of its calls, alone": slowest_percent,
                "beside 1,000 RPCs": lambda: beside(_rpcs),
                "beside 1,000 tasks of AsyncClient": lambda: beside(_tasks),
            },
        )
    yield Row(f"its slowest burst of {_BURST} calls, beside either", f"{max(bursts):.0f} ms")


def _rpcs(kernel: servers.Server) -> None:
    load.execute(kernel, "add", _MORE_THAN_NEEDED, _IN_FLIGHT, token="busy")


def _tasks(kernel: servers.Server) -> None:
    asyncio.run(clients.client_tasks(kernel, _MORE_THAN_NEEDED, _IN_FLIGHT, token="busy"))


@contextmanager
def _running(flood: Callable[[servers.Server], None], kernel: servers.Server) -> Iterator[None]:
    """The block begins once the flood's first calls have been recorded, and it is steady."""
    process = multiprocessing.get_context("spawn").Process(target=flood, args=[kernel], daemon=True)
    with Client(kernel.address, token="busy") as busy:

        def events() -> int:
            time.sleep(0.1)
            return busy.list_calls(page_size=1).sequence

        steady_at = events() + 2 * _IN_FLIGHT
        process.start()
        try:
            while events() < steady_at:
                require(process.is_alive(), "the busy tenant has stopped")
            yield
            require(process.is_alive(), "the busy tenant has stopped")
        finally:
            process.kill()
            process.join()
        while events() < events():
            pass

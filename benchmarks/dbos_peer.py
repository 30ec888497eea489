"""Prints the rate of DBOS workflows of one step, in this process, on the store that is named."""

import asyncio
import sys
import time
from collections.abc import Iterator

from dbos import DBOS


@DBOS.step()
async def add(a: int, b: int) -> int:
    return a + b


@DBOS.workflow()
async def workflow(a: int, b: int) -> int:
    return await add(a, b)


async def _rate(count: int, in_flight: int) -> float:
    async def lane(calls: Iterator[int]) -> None:
        for _ in calls:
            assert await workflow(2, 3) == 5

    await lane(iter(range(20)))
    calls, began = iter(range(count)), time.perf_counter()
    await asyncio.gather(*(lane(calls) for _ in range(in_flight)))
    return count / (time.perf_counter() - began)


if __name__ == "__main__":
    DBOS(
        config={
            "name": "peer",
            "system_database_url": sys.argv[1],
            "log_level": "ERROR",
            "enable_otlp": False,
        }
    )
    DBOS.launch()
    print(asyncio.run(_rate(int(sys.argv[2]), int(sys.argv[3]))))
    DBOS.destroy()

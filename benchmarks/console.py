"""Times the console's pages on a small store and on a large one, turn and turn about.

Each store is filled with copies of one real call. Both also have a run of 10,000 tasks.
"""

import argparse
import sqlite3
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx2

from toolkernel import Client

_SMALL = 1000
_TASKS = 10_000
_TOOLS = """
from toolkernel import ToolError, tool

@tool
async def add(a: int = 0, b: int = 0) -> int:
    return a + b

@tool
async def fail() -> None:
    raise ToolError("no")
"""


@contextmanager
def _serving(directory: Path) -> Iterator[tuple[Client, httpx2.Client]]:
    serve = ["serve", "own.py", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]
    command = [sys.executable, "-m", "toolkernel_server", *serve]
    with subprocess.Popen(command, cwd=directory, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            target, url = (server.stdout.readline().split()[-1] for _ in range(2))
            with Client(target) as kernel, httpx2.Client(base_url=url, timeout=60) as http:
                yield kernel, http
        finally:
            server.terminate()


def _fill(directory: Path, calls: int) -> None:
    (directory / "own.py").write_text(_TOOLS, "utf-8")
    with _serving(directory) as (kernel, _):
        kernel.execute("add", id="0", session_id="0")
    with closing(sqlite3.connect(directory / "toolkernel.db")) as store, store:
        for table, place in (("calls", "position"), ("events", "sequence")):
            changed = {"session_id": "CAST(n / 10 AS TEXT)", "id": "CAST(n AS TEXT)"}
            changed[place] = f"{place} + 2 * n"
            columns = [row[1] for row in store.execute(f"PRAGMA table_info({table})")]
            store.execute(f"""
                WITH RECURSIVE copies(n) AS
                    (SELECT 1 UNION ALL SELECT n + 1 FROM copies WHERE n < {calls})
                INSERT INTO {table} SELECT {", ".join(changed.get(name, name) for name in columns)}
                FROM copies CROSS JOIN (SELECT * FROM {table} LIMIT 2)
            """)


def _pages(calls: int) -> dict[str, str]:
    return {
        "the inbox": "/",
        "the overview of a week": "/overview?period=week",
        "the newest calls": "/calls",
        "the oldest calls": "/calls?page=200",
        "a search that one call passes": f"/calls?text={calls}",
        "a session's calls": "/calls?session=7",
        "a call": f"/call?id={calls}&session={calls // 10}",
        "a filter that one call passes": "/calls?tool=fail",
        f"a run of {_TASKS:,} tasks": "/run?id=large",
    }


def _start_a_large_run(kernel: Client) -> None:
    """Its first task fails, so it adds only one call to the store."""
    tasks = [{"id": str(n), "tool_name": "add" if n else "fail"} for n in range(_TASKS)]
    edges = [{"source": str(n // 2), "target": str(n)} for n in range(1, _TASKS)]
    kernel.plans.run({"tasks": tasks, "edges": edges}, run_id="large")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    times: defaultdict[str, defaultdict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    with ExitStack() as stack:
        consoles = {}
        for calls in (_SMALL, options.calls):
            _fill(directory := Path(stack.enter_context(TemporaryDirectory(dir="/var/tmp"))), calls)
            kernel, consoles[calls] = stack.enter_context(_serving(directory))
            _start_a_large_run(kernel)
            while kernel.get_overview().all_tools.total.calls < calls:  # Indexing is behind.
                time.sleep(1)
        for _ in range(options.rounds):
            for calls, http in consoles.items():
                for name, url in _pages(calls).items():
                    began = time.perf_counter()
                    http.get(url).raise_for_status()
                    times[name][calls].append(1000 * (time.perf_counter() - began))
    print(f"{'median ms, with this many calls':<32}{_SMALL:>10,}{options.calls:>12,}   ratio")
    for name, by_size in times.items():
        small, large = (statistics.median(by_size[calls]) for calls in (_SMALL, options.calls))
        print(f"{name:<32}{small:>10.1f}{large:>12.1f}{large / small:>8.2f}")


if __name__ == "__main__":
    main()

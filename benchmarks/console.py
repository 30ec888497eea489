"""Times the console's pages, search and the overview on a small store and a large one, in turn.

Each store is filled with copies of one real call, each for another order. Both also have a run of
10,000 tasks.
"""

import argparse
import sqlite3
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx2

from benchmarks.measure import require
from toolkernel import Client, Period

_SMALL = 1000
_TASKS = 10_000
_TOOLS = """
from toolkernel import ToolError, tool

@tool
async def add(a: int = 0, b: int = 0, order: str = "") -> int:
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
        kernel.execute("add", {"order": "ord_NUMBER"}, id="0", session_id="0")
    with closing(sqlite3.connect(directory / "toolkernel.db")) as store, store:
        for table, place in (("calls", "position"), ("events", "sequence")):
            changed = {"session_id": "CAST(n / 10 AS TEXT)", "id": "CAST(n AS TEXT)"}
            changed["request"] = "CAST(replace(request, 'NUMBER', printf('%xk', n)) AS BLOB)"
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


def _requests(kernel: Client, http: httpx2.Client, calls: int) -> dict[str, Callable[[], object]]:
    def search(text: str, *, with_count: bool = False) -> None:
        page = kernel.list_calls(text=text, with_count=with_count, with_input_previews=True)
        require(bool(page.calls) and not page.is_incomplete, f"the search for {text} fell short")

    def get(url: str) -> None:
        http.get(url).raise_for_status()

    return {
        **{name: partial(get, url) for name, url in _pages(calls).items()},
        "a search for one old order": partial(search, "ord_1fk", with_count=True),
        "a word that every call has": partial(search, "order"),
        "the same, with its count": partial(search, "order", with_count=True),
        "the same, in a rare tool's calls": partial(
            kernel.list_calls, text="order", tool_name="fail"
        ),
        "GetOverview, for a week": partial(kernel.get_overview, Period.WEEK),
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
        requests = {}
        for calls in (_SMALL, options.calls):
            _fill(directory := Path(stack.enter_context(TemporaryDirectory(dir="/var/tmp"))), calls)
            kernel, http = stack.enter_context(_serving(directory))
            began = time.perf_counter()
            while kernel.get_overview().is_incomplete:
                pass
            print(f"{calls:,} calls were indexed in {time.perf_counter() - began:.0f} s")
            _start_a_large_run(kernel)
            requests[calls] = _requests(kernel, http, calls)
        for _ in range(options.rounds):
            for calls, own in requests.items():
                for name, request in own.items():
                    began = time.perf_counter()
                    request()
                    times[name][calls].append(1000 * (time.perf_counter() - began))
        began = time.perf_counter()
        kernel.delete_session("7")
        print(f"a session of the large store was erased in {time.perf_counter() - began:.0f} s")
    print(f"{'median ms, with this many calls':<32}{_SMALL:>10,}{options.calls:>12,}   ratio")
    for name, by_size in times.items():
        small, large = (statistics.median(by_size[calls]) for calls in (_SMALL, options.calls))
        print(f"{name:<32}{small:>10.1f}{large:>12.1f}{large / small:>8.2f}")


if __name__ == "__main__":
    main()

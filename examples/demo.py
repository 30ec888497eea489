"""Starts a server on the example tools, and shows calls, events, a replay and a cancel."""

import shutil
import sqlite3
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from toolkernel import Client, EventSink, ToolCall, ToolProgress, ToolResult

ENDLESS_QUERY = (
    "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n"
)


def tour(kernel: Client) -> None:
    heading("The tools")
    for spec in kernel.list_tools():
        print(f"  {spec.name:<14}{spec.description}")

    heading("A call: search_files for 'approval'")
    search = ToolCall.of("search_files", {"pattern": "approval"}, id="call_0", session_id="demo")
    first = kernel.submit(search)
    show(first.result)

    heading("The same call again, as after a dropped connection")
    again = kernel.submit(search)
    print(f"  replayed: {again.replayed}; times run: {again.call.attempt}")
    show(again.result)

    heading("A model's mistake is a result that it can read")
    show(kernel.execute("read_file", {"file": "refunds.md"}, id="call_1", session_id="demo"))

    heading("A query")
    query = {"database": "shop.db", "sql": "SELECT item, total FROM orders WHERE total > 40"}
    show(kernel.execute("query_sqlite", query, id="call_2", session_id="demo"))

    heading("A query that never ends, cancelled once it is running")
    sink = EventSink()
    sink.on(ToolProgress, lambda _: kernel.cancel(session_id="demo", reason="the user left"))
    query["sql"] = ENDLESS_QUERY
    show(kernel.execute("query_sqlite", query, id="call_3", session_id="demo", sink=sink))

    heading("The events of all this, from the log")
    for event in kernel.watch(after_sequence=0, stop_at_end=True):
        note = event.message if isinstance(event, ToolProgress) else ""
        print(f"  {event.sequence:>2} {event.call.id} {event.kind:<15}{note}".rstrip())


def heading(text: str) -> None:
    print(f"\n{text}")


def show(result: ToolResult | None) -> None:
    assert result
    print(f"  outcome: {result.outcome}; effect: {result.effect}")
    for line in result.content.splitlines():
        print(f"  | {line}")


@contextmanager
def example_server() -> Iterator[str]:
    """Serves a scratch copy of the examples, and gives its address."""
    here = Path(__file__).parent
    with TemporaryDirectory() as scratch:
        workspace = shutil.copytree(here / "workspace", Path(scratch, "workspace"))
        for name in ("tools.py", "toolkernel.toml"):
            shutil.copy(here / name, scratch)
        with closing(sqlite3.connect(workspace / "shop.db")) as database:
            database.executescript((workspace / "shop.sql").read_text("utf-8"))
        command = [sys.executable, "-m", "toolkernel_server", "serve", "--listen", "127.0.0.1:0"]
        with subprocess.Popen(command, cwd=scratch, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout
                line = server.stdout.readline().strip() or sys.exit("the server did not start")
                print(line)
                yield line.removeprefix("listening on ")
            finally:
                server.terminate()


if __name__ == "__main__":
    with example_server() as address, Client(address) as client:
        tour(client)
        heading("Done")

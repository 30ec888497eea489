"""Starts a server on the example tools, and shows calls, events, a cancel, a crash and a retry."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from toolkernel import Client, Effect, EventKind, EventSink, ToolCall, ToolProgress, ToolResult

ENDLESS_QUERY = (
    "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n"
)


def tour(kernel: Client) -> None:
    heading("The tools")
    for spec in kernel.list_tools():
        print(f"  {spec.name:<18}{spec.description}")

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


def charge_through_a_crash(kernel: Client, server: "Server") -> None:
    heading("A charge, and a SIGKILL for the server once the bank has taken the money")
    charge = ToolCall.of("charge", {"cents": 4200}, id="call_4", session_id="demo")
    with closing(kernel.watch(kinds=[EventKind.TOOL_PROGRESS])) as progress:
        kernel.submit(charge, wait=False)
        next(progress)
    server.process.kill()
    server.process.communicate()

    heading("A new server asks find_charge what became of it, and the caller sends it again")
    server.start()
    show(kernel.submit(charge).result)
    print(f"  charges on the bank's statement: {len(statement(server, 4200))}")


def retry_after_a_timeout(kernel: Client, server: "Server") -> None:
    def charge(id: str) -> ToolResult:
        input = {"cents": 1500}
        return kernel.execute("charge_gift_card", input, id=id, session_id="demo", timeout=3)

    heading("A charge with no reconciler times out, after the bank has taken the money")
    show(charge("call_5"))

    heading("The model calls again under a new id, and is held")
    show(charge("call_6"))

    heading("A person looks for the call's idempotency key at the bank, and resolves it")
    [call] = kernel.list_calls(unresolved=True).calls
    key = kernel.get_call(call.id, session_id="demo", peek=True).idempotency_key
    if key not in statement(server, 1500):
        sys.exit("the charge timed out before it reached the bank")
    kernel.resolve(call.id, Effect.APPLIED, session_id="demo", output={"cents": 1500})
    print(f"  {call.id} had acted")

    heading("The model calls once more, and gets that result")
    show(charge("call_7"))
    print(f"  gift card charges on the bank's statement: {len(statement(server, 1500))}")


def statement(server: "Server", cents: int) -> list[str]:
    """Return the idempotency key of each charge of this amount."""
    with closing(sqlite3.connect(server.workspace / "bank.db")) as bank:
        return [key for [key] in bank.execute("SELECT key FROM charges WHERE cents = ?", [cents])]


def show_the_log(kernel: Client) -> None:
    heading("The events of all this, from the log")
    for event in kernel.watch(after_sequence=0, stop_at_end=True):
        note = event.message if isinstance(event, ToolProgress) else ""
        print(f"  {event.sequence:>2} {event.call.id} {event.kind:<17}{note}".rstrip())


def heading(text: str) -> None:
    print(f"\n{text}")


def show(result: ToolResult | None) -> None:
    assert result
    print(f"  outcome: {result.outcome}; effect: {result.effect}")
    for line in result.content.splitlines():
        print(f"  | {line}")


class Server:
    """Serves a scratch copy of the examples."""

    def __init__(self, scratch: Path) -> None:
        here = Path(__file__).parent
        self.workspace = shutil.copytree(here / "workspace", scratch / "workspace")
        for name in ("tools.py", "payments.py", "toolkernel.toml"):
            shutil.copy(here / name, scratch)
        with closing(sqlite3.connect(self.workspace / "shop.db")) as database:
            database.executescript((self.workspace / "shop.sql").read_text("utf-8"))
        self.address = "127.0.0.1:0"
        self.start()

    def start(self) -> None:
        serve = ["serve", "payments.py", "--config", "toolkernel.toml", "--listen", self.address]
        self.process = subprocess.Popen(
            [sys.executable, "-m", "toolkernel_server", *serve],
            cwd=self.workspace.parent,
            stdout=subprocess.PIPE,
            text=True,
        )
        assert self.process.stdout
        line = self.process.stdout.readline().strip() or sys.exit("the server did not start")
        self.address = line.removeprefix("listening on ")

    def close(self) -> None:
        self.process.terminate()
        self.process.communicate()


if __name__ == "__main__":
    with (
        TemporaryDirectory() as scratch,
        closing(Server(Path(scratch))) as server,
        Client(server.address) as client,
    ):
        print(f"listening on {server.address}")
        tour(client)
        charge_through_a_crash(client, server)
        retry_after_a_timeout(client, server)
        show_the_log(client)
        heading("Done")

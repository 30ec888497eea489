"""The files of the servers under test: their config, their log and their store."""

import json
import mmap
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import psycopg

from soak import mcp_tool, stateful_tool, tools
from soak.history import POSTED_KINDS, POSTED_TENANT

QUIET_TENANTS = ("acme", "rival")
PROBING_TENANT = "probe"
NOISY_TENANT = "noisy"
OPERATED_TENANT = "operated"

OUTSIDE_CHARGES = "bank/outside"
"""Each charge is a file in a directory of `bank`: this one, a workspace, or an account."""
_TENANTS = (*QUIET_TENANTS, PROBING_TENANT, NOISY_TENANT, OPERATED_TENANT)
_PRUNED_TABLES = (
    *("calls", "events", "large_requests", "batch_members", "artifact_chunks"),
    *("runs", "cancels", "tombstones", "call_words"),
)
LEASE = 3.0
DRAIN_TIMEOUT = 0.5
MAX_UNFINISHED_CALLS = 500
RETENTION = 60.0
"""A call that is sent again after this would rightly run again, and a watcher that falls this far
behind would rightly be refused. So it is far longer than any outage that the soak causes."""
KEY_RETENTION = 90.0
"""Tombstones, claims and unresolved calls last this long, so a full soak also prunes those."""


class Deployment(NamedTuple):
    directory: Path
    store: str
    endpoints_url: str = ""
    """With it, the servers have a webhook and the tools of the other executors."""

    @property
    def reports(self) -> Path:
        return self.directory / "reports.pipe"

    @property
    def log(self) -> Path:
        return self.directory / "servers.log"

    @property
    def is_on_postgres(self) -> bool:
        return "://" in self.store

    def address(self, replica: str) -> str:
        return f"unix:{self.directory}/{replica}.sock"

    def configure(
        self,
        *,
        retention: float = RETENTION,
        key_retention: float = KEY_RETENTION,
        lease: float = LEASE,
    ) -> Path:
        tokens = "".join(
            f'[[tokens]]\nname = "{tenant}"\ntoken = "{tenant}"\nscope = "{tenant}"\n'
            'roles = ["execute", "watch", "approve", "operate"]\n'
            f'workspace_root = "bank/{tenant}"\n'
            for tenant in _TENANTS
        )
        # The second rule never matches. It makes each probe depend on the evaluation of a rule.
        config = f"""
            [server]
            store = {json.dumps(self.store)}
            lease = {lease}
            retention = {retention}
            key_retention = {key_retention}
            kill_grace = 0.05
            drain_timeout = {DRAIN_TIMEOUT}

            [limits]
            max_unfinished_calls = {MAX_UNFINISHED_CALLS}

            [[executors]]
            kind = "python"
            module = {json.dumps(tools.__file__)}
            max_workers = 4
            env = {{ SOAK_REPORTS = {json.dumps(str(self.reports))} }}

            [[rules]]
            when = 'tool == "transfer"'
            effect = "approve"

            [[rules]]
            when = 'scope == "{PROBING_TENANT}" && input.script.exists(each, each == "forbidden")'
            effect = "deny"
        """
        for name in (OUTSIDE_CHARGES, *(f"bank/{tenant}" for tenant in _TENANTS)):
            (self.directory / name).mkdir(parents=True, exist_ok=True)
        if self.endpoints_url:
            config += self._outside_the_server()
        path = self.directory / "toolkernel.toml"
        path.write_text(f"{config}\n{tokens}", "utf-8")
        return path

    def _outside_the_server(self) -> str:
        bank = [sys.executable, "-IS", mcp_tool.__file__, str(self.directory / OUTSIDE_CHARGES)]
        config = f"""
            [[webhooks]]
            url = "{self.endpoints_url}"
            secret = "whsec_{"A" * 32}"
            scope = "{POSTED_TENANT}"
            kinds = {json.dumps(POSTED_KINDS)}

            [[executors]]
            kind = "command"
            name = "charge_by_command"
            argv = ["sh", "-c", 'mktemp "$0 XXXXXX" >/dev/null && echo "$0"', "{{mark}}"]
            input_schema = '{{"properties": {{"mark": {{}}}}, "required": ["mark"]}}'
            sandbox = true

            [[executors]]
            kind = "http"
            name = "charge_by_http"
            url = "{self.endpoints_url}/charge"

            [[executors]]
            kind = "mcp"
            command = {json.dumps(bank)}
        """
        stateful = f"""
            [[executors]]
            kind = "python"
            module = {json.dumps(stateful_tool.__file__)}
            affinity = "session"
        """
        return config if self.is_on_postgres else config + stateful  # Replicas can keep no state.

    def charges(self) -> Iterator[str]:
        """Yield the mark of each charge that `pay` or a tool of another executor has made."""
        return (file.name.split()[0] for file in self.directory.glob("bank/*/*"))

    def expired_rows(self, by: float) -> dict[str, int]:
        """Count the rows in each table that has any, if all but claims have had their retention."""
        claims = f"claims WHERE expires_at < {round(by * 1e6)}"
        store: Any = (
            psycopg.connect(self.store)
            if self.is_on_postgres
            else sqlite3.connect(f"file:{self.directory / self.store}?mode=ro", uri=True)
        )
        with closing(store):
            counts = {
                rows.split()[0]: store.execute(f"SELECT count(*) FROM {rows}").fetchone()[0]
                for rows in (*_PRUNED_TABLES, claims)
            }
        return {table: count for table, count in counts.items() if count}

    def places_with(self, text: str) -> Iterator[str]:
        """Search the store and the log. No server may be running."""
        for path in self.directory.iterdir():
            if path.is_file() and path.stat().st_size:
                with (
                    path.open("rb") as file,
                    mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
                ):
                    if data.find(text.encode()) >= 0:
                        yield f"the file {path.name}"
        if self.is_on_postgres:
            with psycopg.connect(self.store) as connection:
                query = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
                for [table] in connection.execute(query).fetchall():
                    with connection.cursor().copy(
                        f"COPY {table} TO STDOUT (FORMAT binary)"
                    ) as rows:
                        if sum(text.encode() in bytes(row) for row in rows):
                            yield f"the table {table}"

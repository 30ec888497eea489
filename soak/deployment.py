"""The files of the servers under test: their config, their log and their store."""

import json
import mmap
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psycopg

from soak import tools
from soak.history import POSTED_KINDS, POSTED_TENANT

QUIET_TENANTS = ("acme", "rival")
PROBING_TENANT = "probe"
NOISY_TENANT = "noisy"
OPERATED_TENANT = "operated"

LEASE = 3.0
DRAIN_TIMEOUT = 0.5
MAX_UNFINISHED_CALLS = 500
RETENTION = 60.0
"""A call that is sent again after this would rightly run again, and a watcher that falls this far
behind would rightly be refused. So it is far longer than any outage that the soak causes."""


class Deployment(NamedTuple):
    directory: Path
    store: str
    webhook_url: str = ""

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

    def configure(self, *, retention: float = RETENTION, lease: float = LEASE) -> Path:
        tokens = "".join(
            f'[[tokens]]\nname = "{tenant}"\ntoken = "{tenant}"\nscope = "{tenant}"\n'
            'roles = ["execute", "watch", "approve", "operate"]\n'
            for tenant in (*QUIET_TENANTS, PROBING_TENANT, NOISY_TENANT, OPERATED_TENANT)
        )
        # The second rule never matches. It makes each probe depend on the evaluation of a rule.
        config = f"""
            [server]
            store = {json.dumps(self.store)}
            lease = {lease}
            retention = {retention}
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
            when = 'tool == "{tools.NEEDS_APPROVAL}"'
            effect = "approve"

            [[rules]]
            when = 'scope == "{PROBING_TENANT}" && input.script.exists(each, each == "forbidden")'
            effect = "deny"
        """
        if self.webhook_url:
            config += f"""
                [[webhooks]]
                url = "{self.webhook_url}"
                secret = "whsec_{"A" * 32}"
                scope = "{POSTED_TENANT}"
                kinds = {json.dumps(POSTED_KINDS)}
            """
        path = self.directory / "toolkernel.toml"
        path.write_text(f"{config}\n{tokens}", "utf-8")
        return path

    def charges(self) -> Iterator[str]:
        """Yield the mark of each charge that the tool `pay` has made."""
        return (file.name.split()[0] for file in self.directory.glob("bank/*/*"))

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

"""One in-memory SQLite, and each server's unreliable way to it.

The SQL is the product's own. A transaction runs in one step of the event loop, and the delays come
before and after it. `SimDatabase` keeps the contract of `Database`: a write that raises has changed
nothing, unless its replica has lost its lease.
"""

import asyncio
import sqlite3
import tempfile
from collections import Counter
from contextlib import closing
from functools import cache
from pathlib import Path

from tests.sim.loop import Gate, run_job
from toolkernel import EventKind
from toolkernel_server.errors import StoreError
from toolkernel_server.store.sql.database import DatabaseClock, bundled_migrations
from toolkernel_server.store.sqlite.database import Connection, open_for_writing


@cache
def _empty_store():
    migrations = bundled_migrations("toolkernel_server.store.sqlite")
    template = sqlite3.connect(":memory:", check_same_thread=False)
    with (
        tempfile.TemporaryDirectory() as directory,
        closing(open_for_writing(Path(directory, "empty.db"), migrations)) as file,
    ):
        file.backup(template)
    with template:  # A first server that could not commit it would exit.
        template.execute("INSERT INTO salts VALUES (0, 'salt')")
    return template


class Store:
    """The data, and what a database's own log would tell of each commit."""

    def __init__(self, sim):
        self.sql = sqlite3.connect(
            ":memory:", factory=Connection, isolation_level=None, cached_statements=512
        )
        _empty_store().backup(self.sql)
        self.committed_at = {}
        """This has the true time of each (scope, sequence), whatever its writer's clock said."""
        self.starts = Counter()
        self.members = []
        self._sim = sim
        self._heads = {}

    def microseconds(self):
        return round(self._sim.now() * 1e6)

    def register(self):
        if not self._sim.is_shared:
            self.sql.execute("DELETE FROM owners")
        statement = "INSERT INTO owners (expires_at) VALUES (?) RETURNING epoch"
        [[epoch]] = self.sql.execute(statement, [self._expiry()])
        return epoch

    def renew(self, epoch):
        statement = "UPDATE owners SET expires_at = ? WHERE epoch = ?"
        return bool(self.sql.execute(statement, [self._expiry(), epoch]).rowcount)

    def reap(self):
        statement = "DELETE FROM owners WHERE expires_at < ? RETURNING epoch"
        for [epoch] in self.sql.execute(statement, [self.microseconds()]).fetchall():
            self._sim.trace.add("store", f"ends the lease of epoch {epoch}")

    def has_owner(self, epoch):
        return bool(self.sql.execute("SELECT 1 FROM owners WHERE epoch = ?", [epoch]).fetchall())

    def announce(self, sender, *, is_urgent):
        for member in self.members:
            if member.database is not sender:
                member.hear(is_urgent=is_urgent)

    def note_events(self, replica, scopes):
        query = "SELECT sequence, id, kind FROM events WHERE scope = ? AND sequence > ? ORDER BY 1"
        for scope in sorted(scopes):
            for sequence, id, kind in self.sql.execute(query, [scope, self._heads.get(scope, 0)]):
                self._heads[scope] = sequence
                self._sim.history.writers[scope, sequence] = replica
                self.committed_at[scope, sequence] = self._sim.now()
                self.starts[f"{scope}:{id}"] += kind == EventKind.TOOL_STARTED
                self._sim.trace.add(replica, f"commits {kind} of {scope}:{id}")

    def _expiry(self):
        return self.microseconds() + round(self._sim.lease * 1e6)


class SimDatabase:
    """One server's connections. It is also that server's writer."""

    def __init__(self, sim, replica, world):
        self.is_shared = sim.is_shared
        self.epoch = sim.store.register()
        self.link = Gate()
        """While this is held, the database neither answers nor refuses."""
        self.refusal = ""
        """While this is set, everything fails with it."""
        self.is_full = False
        self.loses_the_next_answer = False
        """The next write commits, and fails once the lease is gone, as on a broken connection."""
        self._sim = sim
        self._store = sim.store
        self._replica = replica
        self._world = world
        self._is_closed = False

    def write(self, scopes, work, *, notify_owner):
        sql, luck = self._connection(), self._sim.luck
        if self.is_shared and not self._store.has_owner(self.epoch):
            raise StoreError("this replica's lease has ended")
        if self.is_full or luck.fails_a_commit():
            self._sim.trace.add(self._replica.name, "fails to commit")
            raise StoreError("database or disk is full")
        # PostgreSQL has a clock of its own, and SQLite goes by its server's.
        skew = 0 if self.is_shared else round(self._replica.skew * 1e6)
        began = self._store.microseconds() + skew
        sql.clock = DatabaseClock(began, self._world.monotonic(), self._world)
        if self.is_shared and luck.repeats_a_transaction():
            sql.execute("BEGIN")
            try:
                work(sql)
            finally:
                sql.rollback()
        with sql:
            sql.execute("BEGIN")
            answer = work(sql)
        self._store.note_events(self._replica.name, scopes)
        self._store.announce(self, is_urgent=notify_owner)
        self._replica.notice("commit")
        if self.loses_the_next_answer:
            self.link.hold()
            raise StoreError("the connection broke during the commit")
        return answer

    def read(self, work):
        return work(self._connection())

    def clean_files(self):
        return not self.is_shared

    def make_room(self):
        return None

    def close(self):
        if self.is_shared and not self.refusal:
            self._store.sql.execute("DELETE FROM owners WHERE epoch = ?", [self.epoch])
            self._store.announce(self, is_urgent=True)
        self._is_closed = True

    def start_writer(self):
        return self

    def submit(self, commit):
        asyncio.get_running_loop().create_task(self._commit(commit))

    def stop(self, *_):
        pass

    wait_for_statements = note_statements_done = stop

    def round_trip(self, job):
        """What a read has found is already old when it reaches the event loop."""
        loop, delay = asyncio.get_running_loop(), self._sim.luck.read_delay()
        if self.link.is_held:
            return loop.create_task(self._round_trip_later(job))
        run_job(job, future := loop.create_future(), delay)
        return future

    async def _round_trip_later(self, job):
        await self.link.passed()
        return await self.round_trip(job)

    async def _commit(self, commit):
        await self._replica.commits.passed()
        await self._travel(self._sim.luck.commit_delay())
        report = commit()
        await self._replica.acknowledgements.passed()
        await self._travel(self._sim.luck.commit_delay())
        report()

    async def _travel(self, seconds):
        await asyncio.sleep(seconds)
        await self.link.passed()

    def _connection(self):
        if self._is_closed or self.refusal:
            raise StoreError(self.refusal or "the store is closed")
        return self._store.sql

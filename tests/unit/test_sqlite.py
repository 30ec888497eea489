"""The store's file: its format, its migrations and its durability."""

import asyncio
import sqlite3
from contextlib import closing
from functools import partial

import pytest
from msgspec.structs import replace

from tests.support.bad_writes import BAD_VALUES, check_is_rejected, insert_watermark
from tests.support.changes import WORLD, started
from toolkernel import ToolCall
from toolkernel_server import ConfigError
from toolkernel_server.errors import StoreError
from toolkernel_server.store.sql.store import SqlStore
from toolkernel_server.store.sqlite import database

MIGRATIONS = database.bundled_migrations(database.__package__)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store.db"


def pragma(connection, name):
    return connection.execute(f"PRAGMA {name}").fetchone()[0]


def test_commits_are_synced_and_the_file_is_private(path):
    with closing(database.open_for_writing(path, MIGRATIONS)) as connection:
        assert (pragma(connection, "journal_mode"), pragma(connection, "synchronous")) == ("wal", 2)
        assert pragma(connection, "user_version") == len(MIGRATIONS)
    assert path.stat().st_mode & 0o077 == 0


def test_a_migration_runs_once_and_an_older_release_then_refuses_the_store(path):
    later = [*MIGRATIONS, "CREATE TABLE later (x)"]
    for migrations in (MIGRATIONS, later, later):
        database.open_for_writing(path, migrations).close()
    with pytest.raises(ConfigError, match=f"has format {len(later)}.*upgrade toolkernel"):
        database.open_for_writing(path, MIGRATIONS)


def test_a_migration_that_fails_leaves_the_store_as_it_was(path):
    with pytest.raises(ConfigError):
        database.open_for_writing(path, [*MIGRATIONS, "DROP TABLE calls; NONSENSE"])
    with closing(database.open_for_writing(path, MIGRATIONS)) as connection:
        assert connection.execute("SELECT count(*) FROM calls").fetchone() == (0,)


def test_a_sqlite_that_is_too_old_is_refused_before_the_file_is_made(path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.34.1")
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(ConfigError, match=r"has SQLite 3\.34\.1, and the store needs 3\.35 or"):
        database.SqliteDatabase(path, WORLD)
    assert not path.exists()
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 35, 0))
    database.SqliteDatabase(path, WORLD).close()


def test_a_sqlite_without_fts5_is_refused_even_if_the_store_needs_no_migration(path, monkeypatch):
    def without_modules(*arguments, connect=sqlite3.connect, **options):
        connection = connect(*arguments, **options)
        connection.set_authorizer(lambda action, *_: int(action == sqlite3.SQLITE_CREATE_VTABLE))
        return connection

    database.SqliteDatabase(path, WORLD).close()
    monkeypatch.setattr(sqlite3, "connect", without_modules)
    with pytest.raises(ConfigError, match=r"needs FTS5 and JSON, .* or use PostgreSQL"):
        database.SqliteDatabase(path, WORLD)


def test_somebody_elses_file_is_left_alone(path, tmp_path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("CREATE TABLE theirs (x)")
    (text := tmp_path / "notes.txt").write_text("not a database\n" * 100)
    for file, cause in ((path, "not a toolkernel store"), (text, "not a database")):
        before = file.read_bytes()
        with pytest.raises(ConfigError, match=cause):
            database.open_for_writing(file, MIGRATIONS)
        assert file.read_bytes() == before


@pytest.mark.parametrize("values", [*BAD_VALUES, ("x" * 20_000, 1)], ids=lambda v: ascii(v)[:30])
def test_a_write_of_bad_data_is_rejected_and_the_next_succeeds(path, values):
    with closing(database.SqliteDatabase(path, WORLD)) as sqlite:
        sqlite._writer.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 10_000)
        check_is_rejected(sqlite, values)


def test_a_store_that_is_full_read_only_or_closed_does_not_blame_the_data(path):
    write = partial(insert_watermark, values=("x" * 100_000, 1))
    with closing(database.SqliteDatabase(path, WORLD)) as sqlite:
        for setting, cause in (("max_page_count = 1", "full"), ("query_only = ON", "readonly")):
            sqlite._writer.execute(f"PRAGMA {setting}")
            with pytest.raises(StoreError, match=cause):
                sqlite.write((), write, notify_owner=False)
    with pytest.raises(StoreError, match="closed"):
        sqlite.write((), write, notify_owner=False)


async def test_writes_that_arrive_together_share_a_commit(path):
    store, statements = SqlStore(database.SqliteDatabase(path, WORLD)), []
    store._database._writer.set_trace_callback(statements.append)
    changes = [started(ToolCall.of("t")) for _ in range(100)]
    conflicts = await asyncio.gather(*(store.write([change]) for change in changes))
    assert statements.count("COMMIT") == 1
    assert not any(conflicts)
    assert await store.status(changes[-1].status.key) == replace(changes[-1].status, owner=1)
    await store.aclose()

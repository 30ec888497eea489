"""Clearing deleted text out of SQLite's files while the store is in use."""

import asyncio
import os
import random
import shutil
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from unittest.mock import AsyncMock

import pytest

from tests.support.changes import WORLD
from tests.support.servers import ROOT
from toolkernel_server import embed
from toolkernel_server.errors import StoreError
from toolkernel_server.store import transfer
from toolkernel_server.store.sql import erasures
from toolkernel_server.store.sqlite import cleaning, vacuuming
from toolkernel_server.store.sqlite.database import SqliteDatabase

MARK = b"private-words"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store.db"


@pytest.fixture
def database(path, monkeypatch):
    monkeypatch.setattr(cleaning, "_SLICE", 65536)
    monkeypatch.setattr(cleaning, "_PAUSE_BETWEEN_SLICES", 0)
    with closing(SqliteDatabase(path, WORLD)) as database:
        yield database


def write(database, work):
    return database.write((), work, notify_owner=False)


def files_of(path):
    """Another process reads them, because closing a descriptor would drop this one's locks."""
    return subprocess.check_output(["cat", *sorted(path.parent.glob(f"{path.name}*"))])


def has_mark(path):
    return MARK in files_of(path)


def leave_pieces(database, path):
    """Rows that grow make SQLite move others between pages. Return the rows that are kept."""
    chance = random.Random(1)
    rows = {n: chance.choice([MARK, b"kept"]) * chance.randint(1, 12) for n in range(1500)}

    def work(sql):
        sql.execute("CREATE TABLE t (n INTEGER PRIMARY KEY, text BLOB)")
        sql.execute("CREATE INDEX t_by_text ON t (substr(text, 1, 20), n % 7)")
        sql.executemany("INSERT INTO t VALUES (?, ?)", chance.sample(list(rows.items()), len(rows)))
        for n in chance.sample(list(rows), 500):
            rows[n] *= chance.choice([2, 3, 20])
            sql.execute("UPDATE t SET text = ? WHERE n = ?", (rows[n], n))
        for n in chance.sample(list(rows), len(rows)):
            sql.execute("DELETE FROM t WHERE n = ? AND instr(text, ?)", (n, MARK))

    write(database, work)
    database._writer.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    assert has_mark(path), "secure_delete and a checkpoint have sufficed"
    return {n: text for n, text in rows.items() if MARK not in text}


def test_no_piece_is_left_or_written_back_by_the_writes_between_slices(database, path, monkeypatch):
    kept = leave_pieces(database, path)

    def touch_every_page(seconds=0):
        """Text of the same size is overwritten in place, which leaves each gap as it is."""
        for old, new in (("kept", "KEPT"), ("KEPT", "kept")):
            statement = f"UPDATE t SET text = CAST(replace(text, '{old}', '{new}') AS BLOB)"
            write(database, lambda sql, statement=statement: sql.execute(statement))

    write(database, lambda sql: sql.execute("DROP INDEX t_by_text"))
    database._writer.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    assert has_mark(path)
    monkeypatch.setattr(database._cleaner, "_pause", touch_every_page)
    assert database.clean_files()
    touch_every_page()
    assert not has_mark(path)
    assert database.read(lambda sql: dict(sql.execute("SELECT * FROM t"))) == kept
    assert database.read(lambda sql: sql.execute("PRAGMA integrity_check").fetchall()) == [("ok",)]


@pytest.mark.parametrize("then", ["nothing", "a checkpoint is due", "the disk is short"])
def test_no_piece_escapes_on_a_page_that_is_renumbered(database, path, monkeypatch, then):
    """A split takes a free page from the part that is done, and sorts the siblings' numbers."""
    write(database, lambda sql: sql.execute("CREATE TABLE early AS SELECT zeroblob(400000)"))
    done = database._writer.execute("PRAGMA page_count").fetchone()[0] * 4096
    kept = leave_pieces(database, path)
    write(database, lambda sql: sql.execute("DROP TABLE early"))
    database._writer.executescript("PRAGMA wal_checkpoint(TRUNCATE); PRAGMA shrink_memory")
    file = database._cleaner._file
    for gap in cleaning._dirty_gaps(file.readall(), 4096):  # Pieces are otherwise rare.
        os.pwrite(file.fileno(), (MARK * 400)[: gap.stop - gap.start], gap.start)
    if then == "a checkpoint is due":
        database._writer.execute("PRAGMA wal_autocheckpoint = 1")
    monkeypatch.setattr(cleaning, "_SLICE", done)
    monkeypatch.setattr(cleaning, "_PAUSE_BETWEEN_SLICES", 1)
    monkeypatch.setattr(cleaning, "_AMPLE_ROOM", 2**62)
    growing = list(kept)[::12]

    def split_pages(seconds):
        while seconds and growing:
            kept[n := growing.pop()] = b"long" * 900
            statement = "UPDATE t SET text = ? WHERE n = ?"
            write(database, lambda sql, row=(kept[n], n), s=statement: sql.execute(s, row))
        if seconds and then == "the disk is short":
            database.make_room()

    monkeypatch.setattr(database._cleaner, "_pause", split_pages)
    assert database.clean_files()
    assert not has_mark(path)
    assert database.read(lambda sql: dict(sql.execute("SELECT * FROM t"))) == kept
    assert database.read(lambda sql: sql.execute("PRAGMA integrity_check").fetchall()) == [("ok",)]
    assert database._writer.execute("PRAGMA wal_autocheckpoint").fetchone() != (0,)


@pytest.mark.parametrize("page_size", [512, 4096])
def test_tables_and_indexes_are_cleaned_in_place_whatever_the_size_of_a_page(path, page_size):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(f"PRAGMA page_size = {page_size}; VACUUM")
    with closing(SqliteDatabase(path, WORLD)) as database:
        kept, size = leave_pieces(database, path), path.stat().st_size
        assert database.clean_files()
        assert not has_mark(path) and path.stat().st_size == size
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert dict(connection.execute("SELECT * FROM t")) == kept


def test_no_other_process_can_write_while_a_slice_is_changed(database, path, monkeypatch):
    leave_pieces(database, path)
    script = f"import sqlite3; sqlite3.connect({str(path)!r}, 0).execute('BEGIN IMMEDIATE')"

    def try_a_write(*place):
        raise StoreError(subprocess.run([sys.executable, "-c", script], capture_output=True).stderr)

    monkeypatch.setattr(database._cleaner, "_zero_gaps", try_a_write)
    for _ in range(2):  # The first pass must not have dropped SQLite's locks as it ended.
        with pytest.raises(StoreError, match="database is locked"):
            database.clean_files()


def test_a_file_whose_pages_cannot_be_told_apart_is_left_alone(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript("PRAGMA auto_vacuum = INCREMENTAL; VACUUM")
    with closing(SqliteDatabase(path, WORLD)) as database:
        leave_pieces(database, path)
        before = files_of(path)[: path.stat().st_size]
        assert not database.clean_files()
        is_unchanged = files_of(path).startswith(before)
        assert is_unchanged


@pytest.mark.parametrize("is_quick", [True, False])
def test_a_store_of_an_older_release_is_vacuumed_once(path, monkeypatch, is_quick):
    shutil.copy(ROOT / "tests/compatibility/format_6/store.sqlite", path)
    with closing(sqlite3.connect(path, isolation_level=None)) as old:
        old.execute("PRAGMA secure_delete = OFF")
        old.execute("INSERT INTO run_requests VALUES ('s', 'gone', ?)", (MARK * 10_000,))
        old.execute("DELETE FROM run_requests WHERE run_id = 'gone'")
    if not is_quick:
        monkeypatch.setattr(vacuuming, "_MAX_BYTES_AT_START", 0)
        with closing(SqliteDatabase(path, WORLD)) as database:
            assert not database.clean_files() and has_mark(path)
        transfer.vacuum(path)
    with closing(SqliteDatabase(path, WORLD)) as database:
        assert database.clean_files() and not has_mark(path)


async def test_erasures_take_their_steps_in_turn_and_share_their_passes(path, monkeypatch):
    step, clean, transactions, passes = erasures._step, cleaning.FileCleaner.clean, [], []

    def noted_step(sql, session):
        transactions.append(sql.clock)
        return step(sql, session)

    def slow_pass(cleaner):
        passes.append(None)
        assert all_have_emptied_their_rows.wait(30)
        return clean(cleaner)

    def count_waiters(store):
        waiting.append(None)
        if len(waiting) == 30:
            all_have_emptied_their_rows.set()
        return wait_for_a_pass(store)

    all_have_emptied_their_rows, waiting = threading.Event(), []
    wait_for_a_pass = erasures.SqlErasureStore._clean_files
    monkeypatch.setattr(erasures, "_step", noted_step)
    monkeypatch.setattr(erasures.SqlErasureStore, "_clean_files", count_waiters)
    monkeypatch.setattr(cleaning.FileCleaner, "clean", slow_pass)
    monkeypatch.setattr(erasures.SqlErasureStore, "unfinished", AsyncMock(return_value=[]))
    async with embed(store=path) as kernel:
        deleted = await asyncio.gather(*(kernel.delete_session(f"s{n}") for n in range(30)))
    assert not any(each.needs_vacuum for each in deleted)
    assert len(passes) == 2  # The first began too early for the other 29.
    assert len(set(map(id, transactions))) == len(transactions)

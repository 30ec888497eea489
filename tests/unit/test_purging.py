"""Clearing deleted words out of FTS5's index, whatever the state of its segments."""

import json
import random
import sqlite3
import sys
from contextlib import closing

import pytest

from toolkernel_server.store.sqlite import purging
from toolkernel_server.store.sqlite.database import SqliteDatabase
from toolkernel_server.world import World


class Words:
    """FTS5 stores only the end of a word that begins like the one before it, so that is marked."""

    def __init__(self, path, writer):
        self.path, self.writer = path, writer
        self.chance, self._rows = random.Random(0), 0
        writer.execute("PRAGMA synchronous = OFF")

    def add(self, rows, ending="kept"):
        """One statement makes one segment."""
        texts = [f" w{self.chance.randrange(10**9)}{ending}" for _ in range(rows)]
        statement = """
            INSERT INTO call_words
            SELECT :first + key, '', :first + key, 0, 't', '', value FROM json_each(:texts)
        """
        self.writer.execute(statement, {"first": self._rows, "texts": json.dumps(texts)})
        self._rows += rows

    def add_and_erase(self, rows):
        self.add(rows, "qzjx")
        self.writer.execute("UPDATE call_words SET words = '' WHERE words LIKE '%qzjx'")

    def has_an_erased_one(self):
        query = "SELECT block FROM words_index_data UNION ALL SELECT term FROM words_index_idx"
        return any(b"qzjx" in bytes(page or b"") for (page,) in self.writer.execute(query))

    def purge(self):
        return purging.purge(self.path, self.writer)


@pytest.fixture
def words(tmp_path):
    with closing(SqliteDatabase(path := tmp_path / "store.db", World())) as database:
        yield Words(path, database._writer)


def test_a_purge_leaves_no_piece_of_a_deleted_word(words, monkeypatch):
    monkeypatch.setattr(purging, "_PAGES_PER_STEP", 1)
    writer, chance, most_steps, were_left = words.writer, words.chance, 0, 0
    for _ in range(25):
        for _ in range(chance.randrange(4)):
            words.add(chance.choice([1, 1, 300]))
        words.add_and_erase(chance.choice([1, 200]))
        were_left += words.has_an_erased_one()
        for step, _ in enumerate(words.purge()):
            most_steps = max(most_steps, step)
            words.add(chance.choice([0, 1, 50]))
        assert not words.has_an_erased_one()
        assert len(purging._read(writer)[2]) <= 20
    writer.execute("INSERT INTO words_index (words_index) VALUES ('integrity-check')")
    for entry, text in writer.execute(
        "SELECT entry, words FROM call_words WHERE words != '' AND entry % 50 = 0"
    ).fetchall():
        query = "SELECT rowid FROM words_index WHERE words_index MATCH ?"
        assert writer.execute(query, (f"t{text.strip()}",)).fetchall() == [(entry,)]
    assert most_steps > 3 and were_left > 12


def pile_up(words, segments):
    """Leave this many segments on the lowest level, and several empty levels above them."""
    words.add(1000)
    for _ in range(2):
        list(words.purge())
    words.add(2000)  # It is the largest segment, so FTS5 moves the others down to it.
    words.add_and_erase(1)
    while purging._read(words.writer)[2][0].segments < segments:
        words.add(1)
    assert len(purging._read(words.writer)[2]) > 2 and words.has_an_erased_one()


@pytest.mark.parametrize("segments", [13, 14, 15])
def test_a_merge_that_the_purge_itself_sets_off_does_not_spoil_it(words, segments):
    """FTS5 merges a level as soon as that has 16 segments."""
    pile_up(words, segments)
    list(words.purge())
    assert not words.has_an_erased_one()


@pytest.mark.slow  # So CI runs it on the newest Python.
@pytest.mark.skipif(sys.version_info < (3, 12), reason="it needs Connection.setconfig")
def test_a_sqlite_that_is_defensive_by_default_is_purged(words, monkeypatch):
    def defensive(*arguments, connect=sqlite3.connect, **options):
        connection = connect(*arguments, **options)
        connection.setconfig(sqlite3.SQLITE_DBCONFIG_DEFENSIVE, True)
        return connection

    pile_up(words, 5)
    monkeypatch.setattr(sqlite3, "connect", defensive)
    list(words.purge())
    assert not words.has_an_erased_one()

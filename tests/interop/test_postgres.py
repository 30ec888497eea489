"""The store on PostgreSQL databases as they are found."""

import random
import uuid
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import psycopg
import pytest

from tests.support.bad_writes import BAD_VALUES, check_is_rejected, insert_watermark
from tests.support.calls import Session, eventually
from tests.support.changes import WORLD
from tests.support.servers import run_cli
from toolkernel_server import ConfigError
from toolkernel_server.errors import StoreError
from toolkernel_server.store.postgres.database import PostgresDatabase
from toolkernel_server.store.sql.database import bundled_migrations

TOO_LONG_TO_INDEX = random.Random(0).randbytes(10_000).hex()


@pytest.fixture
def database(cluster):
    with closing(PostgresDatabase(cluster.new_database(), 60, WORLD)) as database:
        yield database


def administer(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def read_watermarks(sql):
    return sql.execute("SELECT * FROM watermarks").fetchall()


@pytest.mark.parametrize(
    "values", [*BAD_VALUES, ("a\0b", 1), (TOO_LONG_TO_INDEX, 1)], ids=lambda v: ascii(v)[:30]
)
def test_a_write_of_bad_data_is_rejected_and_the_next_succeeds(database, values):
    check_is_rejected(database, values)


def test_only_what_is_urgent_is_notified_and_a_watcher_elsewhere_misses_nothing(
    start_server, cluster
):
    url = cluster.new_database()
    # With this lease, no renewal comes in time to wake the watcher.
    here, there = (start_server(store=url, lease=3600).client() for _ in range(2))
    with psycopg.connect(url, autocommit=True) as listener:
        listener.execute("LISTEN toolkernel")
        events = there.watch()
        for id in "abc":
            here.execute("echo", id=id)
            assert [next(events).call.id for _ in range(2)] == [id, id]
        listener.execute("NOTIFY toolkernel, 'the calls have ended'")
        there.cancel("d")
        notices = listener.notifies(timeout=30, stop_after=2)
        assert [notice.payload for notice in notices] == ["the calls have ended", "2"]


def test_an_ended_lease_does_not_blame_the_data(database):
    administer(database.url, "DELETE FROM owners")
    with pytest.raises(StoreError, match="lease has ended"):
        database.write(["s"], partial(insert_watermark, values=("s", 1)), notify_owner=False)


NAMES = ["é", "ÿ€", "日本 🙂", "\x1a", "\x1a20ac;"]


@pytest.mark.parametrize(
    ("encoding", "client_encoding"),
    [("SQL_ASCII", ""), ("LATIN1", ""), ("WIN1252", "UTF8"), ("UTF8", "LATIN1")],
)
def test_any_text_is_kept_whatever_the_encoding(start_server, cluster, encoding, client_encoding):
    env = {"PGCLIENTENCODING": client_encoding} if client_encoding else {}
    server = start_server(store=cluster.new_database(encoding), env=env)
    session = Session(server.client(reconnect_timeout=0), "会話")
    for name in NAMES:
        replies = [session.submit("echo", {"a": name}, id=name) for _ in range(2)]
        assert [(r.result.output["a"], r.replayed) for r in replies] == [
            (name, False),
            (name, True),
        ]
    assert [event.call.id for event in session.events()[::2]] == NAMES
    for text, id in (("日本 会話", "日本 🙂"), ("Ÿ", "ÿ€")):
        assert [call.id for call in session.client.list_calls(text=text).calls] == [id]
    session.cancel("early", reason="もういい")
    assert "もういい" in session.execute("echo", id="early").content
    assert ("é",) in administer(f"{server.store}?client_encoding=UTF8", "SELECT id FROM calls")


def test_a_copy_into_latin1_keeps_any_text(start_server, cluster):
    old, url = start_server(store="toolkernel.db"), cluster.new_database("LATIN1")
    result = old.client().execute("echo", id="日本")
    old.kill()
    assert run_cli("store", "copy", old.directory / old.store, url).returncode == 0
    assert start_server(store=url).client().get_call("日本").result == result


def test_a_multibyte_encoding_other_than_utf8_is_refused(cluster):
    with pytest.raises(ConfigError, match=r"encoding is EUC_JP.*UTF8"):
        PostgresDatabase(cluster.new_database("EUC_JP"), 60, WORLD)


def set_default(url, setting):
    administer(url, f"ALTER DATABASE {url.rpartition('/')[2]} SET {setting}")


@pytest.mark.parametrize("isolation", ["repeatable read", "serializable"])
def test_a_write_sees_the_one_that_it_waited_for_whatever_the_default(cluster, isolation):
    set_default(url := cluster.new_database(), f"default_transaction_isolation = '{isolation}'")
    with closing(PostgresDatabase(url, 60, WORLD)) as database, ThreadPoolExecutor() as threads:
        with psycopg.connect(url) as earlier:
            earlier.execute(f"SELECT pg_advisory_xact_lock({zlib.crc32(b's')})")
            earlier.execute("INSERT INTO watermarks VALUES ('s', 1)")
            seen = threads.submit(database.write, ["s"], read_watermarks, notify_owner=False)
            eventually(lambda: administer(url, "SELECT 1 FROM pg_locks WHERE NOT granted"))
        assert seen.result() == [("s", 1)]


def test_a_read_only_database_is_refused(database):
    set_default(database.url, "default_transaction_read_only = on")
    with pytest.raises(ConfigError, match="read-only"):
        PostgresDatabase(database.url, 60, WORLD)


def new_role(url):
    """Return a role that may use the tables but create none, and the URL that connects as it."""
    role = f"role_{uuid.uuid4().hex}"
    administer(
        url,
        f"CREATE ROLE {role} LOGIN; REVOKE CREATE ON SCHEMA public FROM PUBLIC; "
        f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO {role}",
    )
    return role, url.replace("postgres@", f"{role}@")


def test_a_role_that_may_not_create_tables_uses_a_migrated_store(start_server, database):
    _, url = new_role(database.url)
    assert start_server(store=url).client().execute("echo").is_success


def test_a_role_that_may_not_create_tables_cannot_migrate(cluster):
    _, url = new_role(cluster.new_database())
    with pytest.raises(ConfigError, match=r"must be migrated from format 0.*permission denied"):
        PostgresDatabase(url, 60, WORLD)


@pytest.mark.parametrize(
    ("right", "cause"),
    [
        ("DELETE ON ledger", "lacks DELETE on ledger"),
        ("SELECT ON toolkernel_format", "permission denied for table toolkernel_format"),
        ("EXECUTE ON FUNCTION pg_terminate_backend", "lacks EXECUTE on pg_terminate_backend"),
    ],
)
def test_a_role_that_lacks_a_right_is_told_which(database, right, cause):
    role, url = new_role(database.url)
    administer(database.url, f"REVOKE {right} FROM {role}, PUBLIC")
    with pytest.raises(ConfigError, match=cause):
        PostgresDatabase(url, 60, WORLD)


OTHER_SESSIONS = (
    "pg_stat_activity WHERE datname = current_database() AND pid != pg_backend_pid() "
    "AND backend_type = 'client backend'"
)


def test_connections_that_were_dropped_while_idle_go_unnoticed(start_server, cluster):
    server = start_server(store=cluster.new_database())
    session = Session(server.client(reconnect_timeout=0), "s")
    for id in "abc":
        assert session.execute("echo", id=id) == session.get(id).result
        server.sql(f"SELECT pg_terminate_backend(pid, 5000) FROM {OTHER_SESSIONS}")
    assert "cannot commit" not in server.log


def test_work_that_outlasts_the_idle_timeout_is_committed_once(database):
    def has_idled_for(seconds):
        query = f"SELECT state_change < now() - interval '{seconds} s' FROM {OTHER_SESSIONS}"
        return all(idle for (idle,) in administer(database.url, query))

    def slow_write(sql):
        insert_watermark(sql, ("s", 1))
        eventually(lambda: has_idled_for(3.5))  # It also holds once the session has been ended.
        return read_watermarks(sql)

    assert database.write(["s"], slow_write, notify_owner=False) == [("s", 1)]
    assert database.read(read_watermarks) == [("s", 1)]


def test_a_write_lets_its_lease_be_renewed_but_not_ended(database):
    def meddle(sql):
        administer(database.url, "SET lock_timeout = '2s'; UPDATE owners SET expires_at = 1")
        with pytest.raises(psycopg.errors.LockNotAvailable):
            administer(database.url, "SELECT FROM owners FOR UPDATE NOWAIT")

    database.write(["s"], meddle, notify_owner=False)
    assert administer(database.url, "SELECT expires_at, last_commit FROM owners") == [(1, 1)]


@pytest.mark.parametrize("is_commit_sent", [False, True])
def test_a_connection_that_breaks_at_the_commit_writes_once(database, monkeypatch, is_commit_sent):
    execute, runs = psycopg.Connection.execute, []

    def break_at_the_first_commit(connection, statement, *arguments, **options):
        if statement.endswith("COMMIT"):
            monkeypatch.undo()
            if is_commit_sent:
                execute(connection, statement)
            connection.close()
        return execute(connection, statement, *arguments, **options)

    def write(sql):
        runs.append(len(runs))
        insert_watermark(sql, (f"run {runs[-1]}", 1))
        return runs[-1]

    monkeypatch.setattr(psycopg.Connection, "execute", break_at_the_first_commit)
    committed = database.write(["s"], write, notify_owner=False)
    assert committed == (0 if is_commit_sent else 1)
    assert database.read(read_watermarks) == [(f"run {committed}", 1)]


def test_a_replica_of_format_2_can_neither_commit_renew_nor_register_after_the_migration(cluster):
    url, scripts = cluster.new_database(), bundled_migrations("toolkernel_server.store.postgres")
    register = "INSERT INTO owners (expires_at, format) VALUES (0, 2)"
    administer(url, "".join(scripts[:2]) + register)
    administer(url, "CREATE TABLE toolkernel_format AS SELECT generate_series(1, 2) AS version")
    PostgresDatabase(url, 60, WORLD).close()
    for statement in (
        "SELECT begin_write('{}', 1, 1, '')",
        "UPDATE owners SET expires_at = 1 WHERE epoch = 1",
        register,
    ):
        with pytest.raises(psycopg.errors.CheckViolation, match="replica_is_too_old"):
            administer(url, statement)

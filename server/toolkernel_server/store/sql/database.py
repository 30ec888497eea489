"""What the SQL store needs of a database. Every method blocks, and runs on one of its threads."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache
from importlib.resources import files
from itertools import chain
from typing import Any, NamedTuple, Protocol, TypeVar

import msgspec

from toolkernel_server.errors import ConfigError
from toolkernel_server.store.sql.dialects import SQLITE, Dialect
from toolkernel_server.store.sql.writer_thread import Commit
from toolkernel_server.world import World

_T = TypeVar("_T")

MAX_ROWS_PER_STATEMENT = 64


class Rows(Protocol):
    def __iter__(self) -> Iterator[Any]: ...

    def fetchone(self) -> Any: ...

    def fetchall(self) -> list[Any]: ...


class DatabaseClock(NamedTuple):
    """The one clock that all replicas share, as a transaction read it. Times are microseconds.

    Retention and the order of a cancel go by it, so neither needs the replicas' clocks to agree.
    """

    began: int
    asked_at: float
    """This server's monotonic clock had this value just before the database's was read."""
    world: World

    def at(self, monotonic: float) -> int:
        """Return the database's time at that moment, or one a little later."""
        return self.began + round((monotonic - self.asked_at) * 1e6)

    def read(self) -> int:
        return self.at(self.world.monotonic())


class Sql(Protocol):
    """A transaction. Its statements have ? for each parameter."""

    dialect: Dialect
    clock: DatabaseClock
    """Only a write has it."""

    def execute(self, statement: str, parameters: Sequence[Any] = ..., /) -> Rows: ...


class Writer(Protocol):
    """Runs commits off the event loop, one at a time."""

    def submit(self, commit: Commit) -> None: ...

    def wait_for_statements(self, timeout: float) -> None:
        """Block the event loop until the latest commit has only its sync left."""

    def note_statements_done(self) -> None: ...

    def stop(self) -> None: ...


class Database(Protocol):
    """Its methods raise StoreError, and a write may raise RejectedWriteError.

    A write that raises has changed nothing. `work` may be run again on a new connection, so it must
    have no effect outside its transaction.
    """

    epoch: int
    """It identifies this server as the owner of calls and runs, and is never reused."""
    is_shared: bool

    def write(
        self, scopes: Collection[str], work: Callable[[Sql], _T], *, notify_owner: bool
    ) -> _T:
        """Run `work` in a transaction, during which nobody else writes to these scopes.

        `notify_owner` tells the other replicas to check the work that they own.
        """

    def start_writer(self) -> Writer:
        """Unlike the other methods, this one is called on the event loop."""

    def read(self, work: Callable[[Sql], _T]) -> _T:
        """Run `work` on one snapshot of the store."""

    def clean_files(self) -> bool:
        """Clear deleted data out of the database's files, and return whether none can be left."""

    def make_room(self) -> int | None:
        """If the disk is nearly full, give the log's room back and return the bytes now free."""

    def close(self) -> None: ...


class Conversion(NamedTuple):
    """How `conversions.py` moves the rows of a migration's old table, which it names `old`."""

    format: int
    noun: str
    old_table: str
    order: str
    """With the scope, this column gives a row's place."""
    join: str
    size: str
    columns: str
    insert: Callable[[Sql, Sequence[Any]], None]


def bundled_migrations(package: str) -> list[str]:
    """A store's format version is the number of these scripts that it has been through."""
    scripts = (files(package) / "migrations").iterdir()
    return [script.read_text("utf-8") for script in sorted(scripts, key=lambda file: file.name)]


def check_format(name: object, version: int, newest: int) -> None:
    if version > newest:
        raise ConfigError(
            f"the store {name} has format {version}, and this release reads up to format "
            f"{newest}; upgrade toolkernel"
        )


def in_slices(
    sql: Sql, template: str, first: Sequence[Any], values: Sequence[Any]
) -> Iterator[Rows]:
    """Run a statement whose {} stands for a list of values, a bounded number at a time."""
    for start in range(0, len(values), MAX_ROWS_PER_STATEMENT):
        some = values[start : start + MAX_ROWS_PER_STATEMENT]
        yield sql.execute(_with_values(template, 1, len(some)), (*first, *some))


def for_rows(sql: Sql, template: str, table: Sequence[Sequence[Any]]) -> list[Rows]:
    """Run a statement whose {} stands for many rows of values.

    The writer gives up the GIL at every statement, and has to win it back from a busy event loop.
    So rows are written many at a time, never with one statement for each.
    """
    answers = []
    for start in range(0, len(table), MAX_ROWS_PER_STATEMENT):
        part = table[start : start + MAX_ROWS_PER_STATEMENT]
        statement = _with_values(template, len(part), len(part[0]))
        answers.append(sql.execute(statement, list(chain.from_iterable(part))))
    return answers


def plan_afresh(sql: Sql) -> None:
    """Have PostgreSQL plan this transaction's statements for its tables as they are now.

    A plan that it cached for a small table may scan a whole scope for each row of a long list.
    """
    if sql.dialect is not SQLITE:
        sql.execute("SET LOCAL plan_cache_mode = force_custom_plan")


def all_at_once(sql: Sql, query: str, values: Sequence[Any], *, columns: int) -> list[Any]:
    """Return a query's many rows in any order. A column of JSON may come as text, not as bytes.

    The sqlite3 module gives up the GIL at every row, and has to win it back from a busy event
    loop. So SQLite is asked to make one row of them all.
    """
    if sql.dialect is not SQLITE:
        return sql.execute(query, values).fetchall()
    names = [f"c{number}" for number in range(columns)]
    fields = (f"iif(typeof({name}) = 'blob', CAST({name} AS TEXT), {name})" for name in names)
    gathering = f"""
        WITH found ({", ".join(names)}) AS ({query})
        SELECT json_group_array(json_array({", ".join(fields)})) FROM found
    """
    found: list[Any] = msgspec.json.decode(sql.execute(gathering, values).fetchone()[0])
    return found


@cache
def _with_values(template: str, height: int, width: int) -> str:
    row = f"({','.join('?' * width)})"
    return template.format(",".join([row] * height))

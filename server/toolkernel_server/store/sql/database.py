"""What the SQL store needs of a database. Every method blocks, and runs on one of its threads."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache
from importlib.resources import files
from itertools import chain
from typing import Any, Protocol, TypeVar

from toolkernel_server.errors import ConfigError
from toolkernel_server.store.sql.dialects import Dialect
from toolkernel_server.store.sql.rows import ChangeRow

_T = TypeVar("_T")

MAX_ROWS_PER_STATEMENT = 64


class Rows(Protocol):
    def __iter__(self) -> Iterator[Any]: ...

    def fetchone(self) -> Any: ...

    def fetchall(self) -> list[Any]: ...


class Sql(Protocol):
    """A transaction. Its statements have ? for each parameter."""

    dialect: Dialect

    def execute(self, statement: str, parameters: Sequence[Any] = ..., /) -> Rows: ...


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

    def try_shortcut(
        self, table: Sequence[ChangeRow], on_start: Callable[[], None]
    ) -> dict[str, int] | None:
        """Commit these in one statement, or on any conflict change nothing and return None.

        A shared database is given sequences that count from 1 in each scope. It adds the scope's
        last sequence to them, and returns what it has added for each scope.

        A database that is not shared calls `on_start` as the statement starts to run without the
        GIL. A shared one never calls it.
        """

    def read(self, work: Callable[[Sql], _T]) -> _T:
        """Run `work` on one snapshot of the store."""

    def clean_files(self) -> bool:
        """Clear deleted data out of the database's files, and return whether none can be left."""

    def close(self) -> None: ...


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


@cache
def _with_values(template: str, height: int, width: int) -> str:
    row = f"({','.join('?' * width)})"
    return template.format(",".join([row] * height))

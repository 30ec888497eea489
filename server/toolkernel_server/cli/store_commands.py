"""`toolkernel store`."""

from pathlib import Path
from typing import Annotated

import typer

from toolkernel_server.errors import ConfigError

app = typer.Typer(
    help="Back up, restore, vacuum or move a store.", no_args_is_help=True, rich_markup_mode=None
)

Store = Annotated[str, typer.Argument(help="The SQLite store.")]


@app.command()
def backup(store: Store, destination: Annotated[Path, typer.Argument(help="A new file.")]) -> None:
    """Copy a SQLite store, even while its server runs."""
    from toolkernel_server.store.transfer import back_up

    back_up(_path(store), destination)
    print(f"backed up to {destination}")


@app.command()
def copy(store: Store, url: Annotated[str, typer.Argument(help="postgresql://...")]) -> None:
    """Copy a SQLite store, whose server has stopped, into an empty PostgreSQL one."""
    from toolkernel_server.store.opening import check_postgres
    from toolkernel_server.store.transfer import copy_to_postgres
    from toolkernel_server.telemetry import logs

    check_postgres(url)
    logs.configure("text")  # A store of an older format is migrated first, which reports progress.
    counts = copy_to_postgres(_path(store), url)
    print(
        f"copied {counts['calls']:,} calls, {counts['events']:,} events and {counts['runs']:,} runs"
    )


@app.command()
def restored(store: Annotated[str, typer.Argument(help="postgresql://..., or a file.")]) -> None:
    """Tell a store that it was restored from a backup, before any server starts on it.

    Its unfinished calls then end as UNKNOWN, its runs stop, and old cursors are refused. A file
    that `store backup` made needs no telling.
    """
    from toolkernel_server.store.opening import check_postgres
    from toolkernel_server.store.transfer import mark_restored

    if "://" in store:
        check_postgres(store)
    mark_restored(store if "://" in store else Path(store))
    print("marked as restored; once a server has started, see `toolkernel calls --unresolved`")


@app.command()
def vacuum(store: Store) -> None:
    """Rewrite a SQLite store, whose server has stopped, without any trace of deleted data."""
    from toolkernel_server.store import transfer

    transfer.vacuum(_path(store))
    print(f"vacuumed {store}")


def _path(store: str) -> Path:
    if "://" in store:
        raise ConfigError("the source must be a SQLite file; for PostgreSQL, use pg_dump")
    return Path(store)

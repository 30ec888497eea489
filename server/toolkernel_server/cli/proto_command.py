"""The command that writes out the contract."""

from pathlib import Path
from typing import Annotated

import typer

from toolkernel._shared.protos import write_protos
from toolkernel_server.errors import ConfigError


def proto(directory: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Write the .proto files under DIR, to generate stubs from."""
    try:
        print(*write_protos(directory), sep="\n")
    except OSError as error:
        raise ConfigError(f"cannot write {error.filename}: {error.strerror}") from None

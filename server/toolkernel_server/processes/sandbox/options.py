"""The `sandbox` key of an executor."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from toolkernel_server.config.settings import Section
from toolkernel_server.units import MIB

_Limit = Annotated[int, Field(gt=0, lt=2**63, strict=True)]
_Path = Annotated[str, Field(pattern=r"^[^\x00]+$")]


class SandboxOptions(Section):
    read: list[_Path] = Field(default_factory=list)
    write: list[_Path] = Field(default_factory=list)
    network: bool = False
    memory_bytes: _Limit = 4096 * MIB
    max_processes: _Limit = 256
    max_file_bytes: _Limit = 4096 * MIB
    backend: Literal["bubblewrap", "landlock"] | None = None


def _from_flag(value: object) -> object:
    if isinstance(value, bool):
        return {} if value else None
    if not isinstance(value, dict):
        raise ValueError("must be true, false or a table")
    return value


SandboxKey = Annotated[SandboxOptions | None, BeforeValidator(_from_flag)]

"""The keys of an `mcp` executor."""

from typing import Annotated

from pydantic import Field

from toolkernel_server.executors.discovery import Discovery
from toolkernel_server.executors.http.oauth import OAuth
from toolkernel_server.executors.templates import Headers


class Options(Discovery):
    command: Annotated[list[str], Field(min_length=1)] | None = None
    url: str | None = None
    servers_file: str | None = None
    env: dict[str, str] = Field(default_factory=dict)
    cwd: str = "."
    headers: Headers = Field(default_factory=dict)
    listing_secrets: dict[str, str] = Field(default_factory=dict)
    oauth: OAuth | None = None
    ca_file: str | None = None
    trust_hints: bool = False


class Server(Options):
    """One server. Its entry in a desktop client's file may restrict its tools further."""

    only: list[str] | None = None
    never: list[str] = Field(default_factory=list)

    def offers(self, name: str) -> bool:
        return name not in self.never and (self.only is None or name in self.only)

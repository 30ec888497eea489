"""The keys of an `mcp` executor."""

from fnmatch import fnmatchcase
from typing import Annotated

from pydantic import Field

from toolkernel_server.config.settings import Count
from toolkernel_server.executors.dedicated import DedicatedOptions
from toolkernel_server.executors.discovery import Discovery
from toolkernel_server.executors.http.headers import SECRET, HeadersWithoutArguments
from toolkernel_server.executors.http.oauth import OAuth


class Options(Discovery, DedicatedOptions):
    command: Annotated[list[str], Field(min_length=1)] | None = None
    url: str | None = None
    servers_file: str | None = None
    env: dict[str, str] = Field(default_factory=dict)
    cwd: str = "."
    headers: HeadersWithoutArguments = Field(default_factory=dict)
    listing_secrets: dict[str, str] = Field(default_factory=dict)
    oauth: OAuth | None = None
    ca_file: str | None = None
    trust_hints: bool = False
    max_servers: Count = 32
    shared: bool = False

    @property
    def takes_secrets(self) -> bool:
        return any(map(SECRET.search, self.headers.values()))


class Server(Options):
    """One server. Its entry in a desktop client's file may restrict its tools further."""

    only: list[str] | None = None
    never: list[str] = Field(default_factory=list)

    def offers(self, name: str) -> bool:
        is_barred = any(name == each or fnmatchcase(name, each) for each in self.never)
        return not is_barred and (self.only is None or name in self.only)

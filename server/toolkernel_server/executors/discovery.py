"""What executors share when their tools are listed by a server, which can change or go away."""

import asyncio
import dataclasses
import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import NamedTuple, Protocol, TypeVar, runtime_checkable

from pydantic import Field

from toolkernel import ErrorKind, ToolCall, ToolResult
from toolkernel._shared.backoff import backoff
from toolkernel_server.concurrency.signals import Signal
from toolkernel_server.config.settings import PositiveSeconds, Section
from toolkernel_server.executors.protocol import AttemptContext, ToolDefinition

_log = logging.getLogger("toolkernel")
_T = TypeVar("_T")

_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.1, 10.0
# A call cuts the backoff short, but not below this, so that a broken server causes no storm.
_BACKOFF_ON_DEMAND = 1.0
_STEADY_AFTER = 10.0
_MAX_PAGES = 1000
_MAX_TOOLS = 10_000


class Selection(Section):
    prefix: str = ""
    include: list[str] = Field(default_factory=lambda: ["*"])
    exclude: list[str] = Field(default_factory=list)

    def lets_through(self, name: str) -> bool:
        is_included = any(self.matches(name, glob) for glob in self.include)
        return is_included and not any(self.matches(name, glob) for glob in self.exclude)

    def matches(self, name: str, glob: str) -> bool:
        """A glob may match the name with the prefix or without it."""
        return fnmatchcase(name, glob) or fnmatchcase(self.prefix + name, glob)


class Listing(NamedTuple):
    """What an executor selects its tools from."""

    selection: Selection
    names: Sequence[str] | None
    """They have no prefix, and those that are left out are among them. None means not known yet."""
    is_remote: bool
    """Somebody else can change them."""
    barred: Sequence[str] = ()
    unused_fixed: Sequence[str] = ()
    """The config fixes the values of these parameters, which none of the tools takes."""


@runtime_checkable
class Selects(Protocol):
    listing: Listing


class Discovery(Selection):
    refresh: PositiveSeconds = 300
    connect_timeout: PositiveSeconds = 30


class RemoteCatalog(ABC):
    """Keeps a connection and a list of tools. While the server is down, the last list is used."""

    def __init__(self, label: str, options: Discovery) -> None:
        self.label = label
        self.tools: list[ToolDefinition] | None = None
        """This is None until the server has answered once."""
        self.listing = Listing(options, None, is_remote=True)
        self.relisted = Signal()
        self._discovery = options
        self._fault: str | None = None
        self._failures = 0
        self._settled = asyncio.Event()  # This is set while connected, or waiting to try again.
        self._wanted = asyncio.Event()
        self._supervisor: asyncio.Task[None] | None = None

    @abstractmethod
    async def _stay_connected(self) -> None:
        """Connect, `_publish` the tools now and whenever they change, and end when it breaks."""

    @abstractmethod
    async def execute(self, call: ToolCall, context: AttemptContext) -> ToolResult: ...

    async def list_tools(self) -> Sequence[ToolDefinition]:
        await self.reach()
        return self.tools or ()

    async def reach(self) -> str | None:
        self._supervisor = self._supervisor or asyncio.create_task(self._supervise())
        await self._settled.wait()
        return self._fault

    async def close(self) -> None:
        if self._supervisor:
            self._supervisor.cancel()
            await asyncio.wait([self._supervisor], timeout=10)

    def is_same_as(self, other: "RemoteCatalog | None") -> bool:
        """Return whether both were made from the same entry of a config."""
        return other is not None and other._discovery == self._discovery

    def could_offer(self, name_or_alias: str) -> bool:
        prefix = self._discovery.prefix
        return name_or_alias.startswith((prefix, re.sub(r"[^A-Za-z0-9_-]", "_", prefix)))

    def _own_name(self, call: ToolCall) -> str:
        return call.tool_name.removeprefix(self._discovery.prefix)

    def _unavailable(self) -> ToolResult:
        # The cause may name hosts and paths, so it goes only to the log.
        return ToolResult.failure("The tool's server is down.", kind=ErrorKind.UNAVAILABLE)

    def _publish(self, listed: Sequence[ToolDefinition], withheld: Sequence[str] = ()) -> None:
        names = sorted([*(tool.name for tool in listed), *withheld])
        prefix = self._discovery.prefix
        tools = [
            dataclasses.replace(tool, name=prefix + tool.name)
            for tool in listed
            if self._discovery.lets_through(tool.name)
        ]
        if self._fault is not None:
            _log.info("%s is back", self.label)
        self._fault = None
        self._settled.set()
        if (tools, names) != (self.tools, self.listing.names):
            if not tools:
                _log.warning("%s offers no tool that include and exclude let through", self.label)
            self.tools, self.listing = tools, self.listing._replace(names=names)
            self.relisted.emit()

    async def _every_page(
        self, fetch: Callable[[str | None], Awaitable[tuple[list[_T], str | None]]]
    ) -> list[_T]:
        """`fetch` takes a cursor, None at first, and gives a page and the next cursor or None."""
        items: list[_T] = []
        seen: set[str | None] = set()
        cursor: str | None = None
        while cursor not in seen and len(seen) < _MAX_PAGES and len(items) < _MAX_TOOLS:
            seen.add(cursor)
            page, cursor = await fetch(cursor)
            items += page
            # In MCP an empty cursor is a cursor, but some servers mean the end and start again.
            if cursor is None or (not cursor and cursor in seen):
                return items
        why = "repeats its cursor" if cursor in seen else "lists tools without end"
        _log.warning("%s %s; the tools so far are kept", self.label, why)
        return items

    async def _supervise(self) -> None:
        clock = asyncio.get_running_loop().time
        while True:
            began, fault = clock(), "the connection ended"
            try:
                await self._stay_connected()
            except Exception as error:
                fault = _describe(error)
            if fault != self._fault:
                _log.warning("%s is down: %s", self.label, fault)
            steady = (
                self._fault is None and self._settled.is_set() and clock() - began > _STEADY_AFTER
            )
            self._fault, self._failures = fault, 0 if steady else self._failures + 1
            self._settled.set()
            await self._back_off(backoff(_FIRST_BACKOFF, self._failures, _LONGEST_BACKOFF))

    async def _back_off(self, seconds: float) -> None:
        await asyncio.sleep(min(seconds, _BACKOFF_ON_DEMAND))
        with suppress(TimeoutError):
            await asyncio.wait_for(self._wanted.wait(), seconds - _BACKOFF_ON_DEMAND)
        self._wanted.clear()


def _describe(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, TimeoutError):
        return "it did not answer within connect_timeout"
    return str(error).partition("\n")[0][:500] or type(error).__name__

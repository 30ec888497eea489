"""What the built-in executors are made with, and what they can say about their tools."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, runtime_checkable

from toolkernel_server.calls.residence import Residence
from toolkernel_server.config.loading import Config
from toolkernel_server.config.settings import Limits, ToolSettings
from toolkernel_server.executors.protocol import ToolDefinition
from toolkernel_server.processes.sandbox.launcher import Launcher
from toolkernel_server.processes.sandbox.sandbox import Sandbox
from toolkernel_server.processes.spawner import Spawner
from toolkernel_server.redaction.keyring import Keyring


@dataclass(frozen=True)
class Host:
    config: Config
    spawner: Spawner
    launcher: Launcher
    keyring: Keyring = field(default_factory=Keyring)
    """It has the credentials in the executor's table. The executor adds any that it gets later."""

    @property
    def base_dir(self) -> Path:
        return self.config.base_dir

    @property
    def limits(self) -> Limits:
        return self.config.settings.limits

    @property
    def overrides(self) -> Mapping[str, ToolSettings]:
        return self.config.settings.tools


@dataclass(frozen=True, eq=False)
class Capacity:
    """A limit on running attempts that several tools share. Calls beyond it stay PENDING."""

    size: int


@dataclass(frozen=True, kw_only=True)
class BuiltinTool(ToolDefinition):
    capacity: Capacity | None = None
    residence: Residence = Residence.REMOTE
    affinity: str = ""
    """Tools with the same value here share one process, and its state, in each session."""
    reads_results: bool = False
    code_digest: bytes = b""
    """It differs when the code behind the tool does."""
    has_unicode_patterns: bool = False
    """Its schema's patterns were written for pydantic, to which a word may have any letters."""
    takes_unlisted: bool = False
    """We wrote its schema, and unless that forbids other arguments, the tool really takes them."""


class ForeignError(Exception):
    """An exception that a tool raised in another process."""

    def __init__(self, class_name: str, message: str, traceback: str) -> None:
        super().__init__(message)
        self.class_name = class_name
        self.traceback = traceback


@runtime_checkable
class Reachable(Protocol):
    async def reach(self) -> str | None:
        """Return why a call could not get through, or None, without making a call."""


@runtime_checkable
class Sandboxable(Protocol):
    sandbox: Sandbox | None


@runtime_checkable
class KeepsSessions(Protocol):
    async def end_session(self, scope: str, session_id: str) -> None:
        """Stop the processes that hold this session's state."""

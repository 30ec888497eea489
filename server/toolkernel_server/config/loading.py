"""Reads toolkernel.toml."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, Field

from toolkernel._shared.value import EMPTY_MAP
from toolkernel_server.config.credentials import Credentials
from toolkernel_server.config.environment import own_environment
from toolkernel_server.config.files import reading
from toolkernel_server.config.rules import Rule, RuleTest
from toolkernel_server.config.secrets import credentials_in, holds
from toolkernel_server.config.settings import (
    Limits,
    PositiveSeconds,
    Seconds,
    Section,
    ToolSettings,
    parse,
)
from toolkernel_server.config.variables import expand
from toolkernel_server.config.webhooks import Webhook, check_distinct, check_url

DEFAULT_FILE = "toolkernel.toml"


def _check_host(host: str) -> str:
    """Return the name without its port, which is not compared."""
    if not (
        match := re.fullmatch(r"(?:([a-z0-9*._-]+)|\[([0-9a-f:.]+)\])(:[0-9]+)?", host.lower())
    ):
        raise ValueError("must be a host's name, such as kernel.example.com or *.example.com")
    return match[1] or match[2]


def _check_origin(origin: str) -> str:
    """Return the origin as a browser sends it."""
    if not re.fullmatch(r"[a-z][a-z0-9+.-]*://[^/?#*@\s]+/?", origin := origin.lower()):
        raise ValueError("must be a scheme and a host, such as https://app.example.com:8443")
    default_port = {"http": ":80", "https": ":443"}.get(origin.partition(":")[0], "")
    return origin.removesuffix("/").removesuffix(default_port)


class ServerSettings(Section):
    listen: str = "127.0.0.1:50051"
    http_listen: str | None = None
    http_hosts: list[Annotated[str, AfterValidator(_check_host)]] = Field(default_factory=list)
    http_origins: list[Annotated[str, AfterValidator(_check_origin)]] = Field(default_factory=list)
    console_url: Annotated[str, AfterValidator(check_url)] | None = None
    http_idle_timeout: PositiveSeconds = 75
    mcp_elicitation: bool = False
    store: str = "toolkernel.db"
    workspace_root: str = "."
    """With credentials it has another default, so read `Config.workspace_root`."""
    retention: PositiveSeconds = 7 * 86400
    key_retention: PositiveSeconds = 90 * 86400
    kill_grace: Seconds = 1
    drain_timeout: Seconds = 25
    lease: Annotated[float, Field(ge=1, le=3600)] = 10
    hooks: list[str] = Field(default_factory=list)
    policy: str | None = None
    log_format: Literal["text", "json"] = "text"


class Settings(Credentials):
    server: ServerSettings = Field(default_factory=ServerSettings)
    limits: Limits = Field(default_factory=Limits)
    executors: list[dict[str, Any]] = Field(default_factory=list)
    tools: dict[str, ToolSettings] = Field(default_factory=dict)
    rules: list[Rule] = Field(default_factory=list)
    rule_tests: list[RuleTest] = Field(default_factory=list)
    webhooks: Annotated[list[Webhook], AfterValidator(check_distinct)] = Field(default_factory=list)


class Config(NamedTuple):
    settings: Settings
    base_dir: Path
    """The config's paths are relative to this directory."""
    file: Path | None = None
    secret_files: tuple[Path, ...] = ()
    """No tool may reach these, though no setting names them."""
    variables: Mapping[str, str] = EMPTY_MAP
    """These are the ${VARIABLES} that the file uses."""

    @property
    def has_default_workspace(self) -> bool:
        """Whether the root is a folder that the server makes, away from its store and config."""
        settings = self.settings
        return settings.are_required and "workspace_root" not in settings.server.model_fields_set

    @property
    def workspace_root(self) -> str:
        return "workspace" if self.has_default_workspace else self.settings.server.workspace_root

    def credentials_of(self, table: Mapping[str, Any]) -> set[str]:
        """Return the credentials in an executor's table."""
        from_variables = (each for each in credentials_in(self.variables) if holds(table, each))
        return {*credentials_in(table), *from_variables}

    def credentials(self) -> set[str]:
        """Return those that an error or a log entry could quote."""
        settings = self.settings
        hooks = [{"webhook": each.url, "secret": each.secret} for each in settings.webhooks]
        return {*credentials_in([self.variables, settings.server.store, hooks, settings.executors])}

    def with_server(self, **values: str) -> "Config":
        server = self.settings.server.model_copy(update=values)
        return self._replace(settings=self.settings.model_copy(update={"server": server}))

    def with_store(self, store: str) -> "Config":
        return self.with_server(store=absolute_store(store))

    def with_module(self, module: str) -> "Config":
        """Also serve a file of tools, named from the working directory, unless the config does."""
        reference = str(Path(module).absolute()) if is_a_file(module) else module
        served = (
            str(each.get("module"))
            for each in self.settings.executors
            if each.get("kind") == "python"
        )
        if self._file_of(reference) in map(self._file_of, served):
            return self
        return self.with_executor({"kind": "python", "module": reference})

    def _file_of(self, module: str) -> Path:
        name = module if is_a_file(module) else f"{module.replace('.', '/')}.py"
        return (self.base_dir / name).resolve()

    def with_executor(self, table: dict[str, Any]) -> "Config":
        executors = [*self.settings.executors, table]
        return self._replace(settings=self.settings.model_copy(update={"executors": executors}))


def is_a_file(module: str) -> bool:
    """Otherwise it is an import name."""
    return module.endswith(".py") or "/" in module


def absolute_store(store: str) -> str:
    """Return a URL as it is, and a path as it is named from the working directory."""
    return store if "://" in store else str(Path(store).absolute())


def default_config() -> Config:
    return Config(Settings(), Path.cwd())


def read_config(path: Path) -> Config:
    with reading(path) as text:
        used: dict[str, str] = {}
        document = expand(tomllib.loads(text), own_environment(), used)
        return Config(
            parse(Settings, document), path.absolute().parent, path.absolute(), variables=used
        )

"""Reads toolkernel.toml."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import Field

from toolkernel_server.model.errors import ConfigError
from toolkernel_server.model.settings import (
    Limits,
    PositiveSeconds,
    Seconds,
    Section,
    ToolSettings,
    parse,
)

DEFAULT_FILE = "toolkernel.toml"

_VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)\}")


class ServerSettings(Section):
    listen: str = "127.0.0.1:50051"
    store: str = "toolkernel.db"
    workspace_root: str = "."
    retention: PositiveSeconds = 604800
    kill_grace: Seconds = 1
    drain_timeout: Seconds = 25
    hooks: list[str] = Field(default_factory=list)


class Settings(Section):
    server: ServerSettings = Field(default_factory=ServerSettings)
    limits: Limits = Field(default_factory=Limits)
    executors: list[dict[str, Any]] = Field(default_factory=list)
    tools: dict[str, ToolSettings] = Field(default_factory=dict)


class Config(NamedTuple):
    settings: Settings
    base_dir: Path
    """What its paths are relative to."""

    def with_server(self, **values: str) -> "Config":
        server = self.settings.server.model_copy(update=values)
        return self._replace(settings=self.settings.model_copy(update={"server": server}))

    def with_store(self, store: str) -> "Config":
        """A path here is named from the working directory."""
        return self.with_server(store=store if "://" in store else str(Path(store).absolute()))

    def with_module(self, module: str) -> "Config":
        """Also serve a file of tools, which is named from the working directory."""
        is_file = module.endswith(".py") or "/" in module
        reference = str(Path(module).absolute()) if is_file else module
        executors = [*self.settings.executors, {"kind": "python", "module": reference}]
        return self._replace(settings=self.settings.model_copy(update={"executors": executors}))


def default_config() -> Config:
    return Config(Settings(), Path.cwd())


def read_config(path: Path) -> Config:
    try:
        document = _expand(tomllib.loads(path.read_text("utf-8-sig")))
        return Config(parse(Settings, document), path.absolute().parent)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text") from None
    except (tomllib.TOMLDecodeError, ConfigError) as error:
        raise ConfigError(f"{path}: {error}") from None


def _expand(value: Any) -> Any:
    """Fill in ${NAME} after parsing, so that a variable's value can only ever be text."""
    if isinstance(value, dict):
        return {key: _expand(child) for key, child in value.items()}
    if isinstance(value, list):
        return [_expand(child) for child in value]
    return expand_variables(value) if isinstance(value, str) else value


def expand_variables(text: str) -> str:
    def look_up(match: re.Match[str]) -> str:
        escaped, name = match.groups()
        if escaped:
            return f"${{{name}}}"
        if name not in os.environ:
            hint = f"for the text itself, write $${{{name}}}"
            raise ConfigError(f"the environment variable {name} is not set ({hint})")
        return os.environ[name]

    return _VARIABLE.sub(look_up, text)

"""The files that the server relies on, which no tool's folder may hold.

Whoever may write a folder may rename what is in it. So a folder holds a file if the file is below
it, or if a symbolic link on the way to the file is.
"""

import glob
import os
import sys
import sysconfig
import tempfile
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from urllib.parse import parse_qsl

from toolkernel_server.config.credentials import ANY_SCOPE
from toolkernel_server.config.loading import Config
from toolkernel_server.processes.sandbox import needs
from toolkernel_server.processes.sandbox.paths import overlaps, resolve

_PUBLIC_FILES = ("ca_file", "client_ca_file", "cert_file")
_KEYS_OF_CODE = ("module", "hooks", "policy", "kind", "spec")
_KEYS_OF_COMMANDS = ("argv", "command")
_NOT_DATA = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".pl", ".php", ".jar", ".env")


class ServerFiles:
    def __init__(self, config: Config, *, with_data: bool = False) -> None:
        """With `with_data` every file that the config names counts, not only code and secrets."""
        self.secrets: list[str] = []
        """Nor may a sandbox read these. Each path is as the config has it, with any links."""
        self._base_dir = str(config.base_dir)
        self._holders: dict[str, str] = {}
        """For each file and each folder above it, this has a description of the file."""
        self._add_own_files(config)
        for key, text in _texts_in(config.settings.model_dump(warnings=False)):
            is_secret = key.endswith("_file") and key not in _PUBLIC_FILES
            for name in _names_in(key, text):
                path = os.path.join(self._base_dir, name)
                if (with_data or _is_code_or_credential(key, path)) and os.path.isfile(path):
                    self._add(name, f"{name}, which the config names", is_secret=is_secret)
        for folder in (sys.prefix, sys.executable, *sys.path):
            self._add(os.path.abspath(folder), "the server's Python environment")
        for folder in filter(os.path.isabs, os.get_exec_path()):
            self._add(folder, f"{folder}, which is on the server's PATH")
        self._add(tempfile.gettempdir(), "large outputs and every sandbox's temporary folder")

    def add_links(self, paths: Iterable[Path]) -> None:
        """A link that a tool could replace would lead anywhere after the next reload."""
        for path in paths:
            for link in resolve(str(path))[1]:
                self._note(link, f"the symbolic link {link}, which the config uses")

    def fault_in(self, folder: str) -> str | None:
        """Say why no tool may have this real path, which may have {scope} in it."""
        pattern, held = as_glob(folder), self._holders.get(folder)
        if ANY_SCOPE in folder:
            as_deep = (each for each in self._holders if each.count("/") == folder.count("/"))
            held = next((self._holders[each] for each in as_deep if overlaps(each, pattern)), None)
        if held:
            return f"holds {held}"
        if any(overlaps(library, pattern) for library in _libraries()):
            return "has the server's Python environment"
        return None

    def _add_own_files(self, config: Config) -> None:
        server = config.settings.server
        if "://" in server.store:
            for name in _postgres_secrets(server.store):
                self._add(name, "the store's password or key", is_secret=True)
        else:
            self._add(server.store, "the store", is_secret=True)
        if config.file:
            self._add(str(config.file), "the config", is_secret=True)
            self._add(".env", "the config's variables", is_secret=True)
        for file in config.secret_files:
            self._add(str(file), f"{file}, which the server uses", is_secret=True)
        for address in (server.listen, server.http_listen or ""):
            if address.startswith("unix:"):
                path = address.removeprefix("unix:").removeprefix("//")
                self._add(path, "the server's socket", is_secret=True)

    def _add(self, name: str, description: str, *, is_secret: bool = False) -> None:
        real, links = resolve(path := os.path.join(self._base_dir, name))
        for each in (real, *links):
            self._note(each, description)
        if is_secret:
            self.secrets.append(path)

    def _note(self, path: str, description: str) -> None:
        while path not in self._holders:
            self._holders[path], path = description, os.path.dirname(path)


def as_glob(root: str) -> str:
    return glob.escape(root).replace(ANY_SCOPE, "*")


@cache
def _libraries() -> list[str]:
    installed = map(sysconfig.get_path, ("stdlib", "purelib", "platlib", "scripts"))
    return [os.path.realpath(path) for path in (*installed, *map(str, needs.own_packages()))]


def _postgres_secrets(url: str) -> list[str]:
    options = dict(parse_qsl(url.partition("?")[2]))
    return [
        options.get(key) or os.environ.get(variable) or os.path.expanduser(default)
        for key, variable, default in (
            ("passfile", "PGPASSFILE", "~/.pgpass"),
            ("sslkey", "PGSSLKEY", "~/.postgresql/postgresql.key"),
        )
    ]


def _is_code_or_credential(key: str, path: str) -> bool:
    if key in _KEYS_OF_COMMANDS:
        return path.endswith(_NOT_DATA) or os.access(path, os.X_OK)
    return key.endswith("_file") or key in _KEYS_OF_CODE


def _names_in(key: str, text: str) -> list[str]:
    """A hook, a policy and an executor of the user's own are named as FILE:NAME or MODULE:NAME."""
    names = [text, text.rpartition(":")[0]]
    if key in _KEYS_OF_COMMANDS:
        names.append(text.partition("=")[2])  # As in --env-file=PATH.
    if key in _KEYS_OF_CODE:
        module = (names[1] or text).replace(".", "/")
        names += [f"{module}.py", f"{module}/__init__.py"] if module[:1].isidentifier() else []
    return [os.path.expanduser(name) for name in names if name and "\0" not in name]


def _texts_in(value: object, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _texts_in(each, key)
    elif isinstance(value, dict):
        for name, each in value.items():
            yield from () if name == "sandbox" else _texts_in(each, name)

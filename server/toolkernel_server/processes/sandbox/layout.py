"""What a config says that no sandbox may read, and what none may write.

Reading is prevented: a hidden path is left out of whatever holds it. Writing cannot be, because
whoever may write a folder may rename what is in it. So a config that allows that is refused.
"""

import glob
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from itertools import permutations
from pathlib import Path

from toolkernel_server.config.credentials import DEFAULT_SCOPE
from toolkernel_server.config.loading import Config
from toolkernel_server.errors import ConfigError
from toolkernel_server.processes.sandbox import needs
from toolkernel_server.processes.sandbox.launcher import temporary_directory
from toolkernel_server.processes.sandbox.paths import holds, overlaps, resolve
from toolkernel_server.processes.sandbox.request import SCRATCH_PREFIX

_ANY_JWT_SCOPE = "{scope}"
_PUBLIC_FILES = ("ca_file", "client_ca_file", "cert_file")
_POSTGRES = ("/run/postgresql", "/tmp/.s.PGSQL.*")
_OWN_ROOTS = (
    "give each scope's credentials a workspace_root of their own, such as "
    '"workspaces/acme", or "workspaces/{scope}" under [jwt]'
)


class Layout:
    def __init__(self, config: Config) -> None:
        """This raises ConfigError if the scopes' workspaces cannot be kept apart."""
        self._hidden = ["/dev", "/proc"]
        """These are globs."""
        self._base_dir = config.base_dir
        self._protected: dict[str, str] = {}
        """No writable path may hold one of these paths. Each has its description."""
        self._libraries = [*map(self._real, _libraries())]
        self.roots = dict.fromkeys(self._roots_of(config))
        self._is_shared = len({scope for scope, _ in self.roots}) > 1 or bool(config.settings.jwt)
        self._protect_the_server(config)
        self._protect(temporary_directory(), "every sandbox's temporary folder")
        for folder in ("/tmp", temporary_directory()):
            self._hidden.append(f"{glob.escape(folder)}/{SCRATCH_PREFIX}*")
        if self._is_shared:
            self._keep_scopes_apart()

    def hidden_near(self, path: str) -> list[str]:
        """Return the globs of what is hidden inside this path, or around it."""
        return [each for each in self._hidden if overlaps(path, each)]

    def check_workspace_roots(self) -> None:
        for _, root in self.roots:
            if fault := self._fault_in(root):
                raise ConfigError(
                    f"the workspace root {root} {fault}, and a sandbox can write its workspace; "
                    'set workspace_root to a folder of its own, such as "workspace"'
                )

    def check_writable(self, path: str) -> None:
        fault = self._fault_in(path)
        for scope, root in self.roots if self._is_shared else ():
            if overlaps(path, _as_glob(root)):
                fault = fault or f"has the workspaces of {_describe(scope)}"
        if fault:
            raise ConfigError(f"sandbox.write: {path} {fault}; name a folder that does not")

    def check_workspace(self, scope: str, workspace: str) -> None:
        """A call may have come under an earlier config. This raises PermissionError."""
        own = [r.replace(_ANY_JWT_SCOPE, scope) for s, r in self.roots if s in (scope, None)]
        is_checked = any(holds(root, workspace) for root in own)
        if not is_checked and (self._is_shared or self._fault_in(workspace)):
            raise PermissionError(0, "a sandbox may not write its workspace")

    def protect_links(self, paths: Iterable[Path]) -> None:
        """A link that a sandbox could replace would lead anywhere after the next reload."""
        for path in paths:
            for link in resolve(str(path))[1]:
                self._protected.setdefault(link, f"the symbolic link {link}, which the config uses")

    def _fault_in(self, writable: str) -> str | None:
        pattern = _as_glob(writable)
        for path, description in self._protected.items():
            if overlaps(path, pattern) and path.count("/") >= writable.rstrip("/").count("/"):
                return f"holds {description}"
        if any(overlaps(library, pattern) for library in self._libraries):
            return "has the server's Python environment"
        return None

    def _protect_the_server(self, config: Config) -> None:
        server = config.settings.server
        if "://" in server.store:
            self._hidden += _POSTGRES
            self._protect(os.path.expanduser("~/.pgpass"), "the store's password", is_hidden=True)
        else:
            self._protect(server.store, "the store", is_hidden=True)
        if config.file:
            self._protect(str(config.file), "the config", is_hidden=True)
        for address in (server.listen, server.http_listen or ""):
            if address.startswith("unix:"):
                path = address.removeprefix("unix:").removeprefix("//")
                self._protect(path, "the server's socket", is_hidden=True)
        for key, text in _texts_in(config.settings.model_dump(warnings=False)):
            is_secret = key.endswith("_file") and key not in _PUBLIC_FILES
            # A hook, a policy and an executor of the user's own are named as FILE:NAME.
            for name in map(os.path.expanduser, {text, text.rpartition(":")[0]}):
                if "\0" not in text and os.path.isfile(self._base_dir / name):
                    self._protect(name, f"{name}, which the config names", is_hidden=is_secret)
        for folder in (sys.prefix, sys.executable, *sys.path):
            self._protect(os.path.abspath(folder), "the server's Python environment")
        for folder in filter(os.path.isabs, os.get_exec_path()):
            self._protect(folder, f"{folder}, which is on the server's PATH")

    def _protect(self, name: str, description: str, *, is_hidden: bool = False) -> None:
        real, links = resolve(str(self._base_dir / name))
        for path in (real, *links):
            self._protected.setdefault(path, description)
        if is_hidden:  # SQLite's log, a backup and an editor's copy are named like the file.
            self._hidden += [glob.escape(real), f"{glob.escape(real)}[-.~]*"]

    def _roots_of(self, config: Config) -> Iterator[tuple[str | None, str]]:
        """Yield the workspace roots of the scopes that can run tools. None is any JWT's scope."""
        settings = config.settings
        identities = (*settings.tokens, *settings.certificates)
        named: list[tuple[str | None, str]] = [
            (each.scope, each.workspace_root) for each in identities if "execute" in each.roles
        ]
        if jwt := settings.jwt:
            if _ANY_JWT_SCOPE not in jwt.workspace_root:
                raise ConfigError(f"a JWT can name any scope, so for a sandbox, {_OWN_ROOTS}")
            named.append((None, jwt.workspace_root))
        for scope, root in named or [(DEFAULT_SCOPE, "")]:
            path = self._base_dir / (root or settings.server.workspace_root)
            self.protect_links([path])
            yield scope, self._real(path)

    def _keep_scopes_apart(self) -> None:
        for (scope, root), (other, its_root) in permutations(self.roots, 2):
            if scope in (other, None):
                continue
            is_its_own = other is None and holds(
                its_root.replace(_ANY_JWT_SCOPE, scope or ""), root
            )
            if not is_its_own and overlaps(root, _as_glob(its_root)):
                raise ConfigError(
                    f"a sandbox of {_describe(scope)} and one of {_describe(other)} could reach "
                    f"each other's files in {min(root, its_root, key=len)}; {_OWN_ROOTS}, and "
                    "put none inside another"
                )
        self._hidden += [_as_glob(root) for _, root in self.roots]

    def _real(self, path: str | Path) -> str:
        return resolve(str(self._base_dir / path))[0]


def _libraries() -> Iterator[str | Path]:
    yield from (sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib", "scripts"))
    yield from needs.own_packages()


def _as_glob(root: str) -> str:
    return glob.escape(root).replace(_ANY_JWT_SCOPE, "*")


def _describe(scope: str | None) -> str:
    return "a JWT's scope" if scope is None else f"the scope {scope!r}"


def _texts_in(value: object, key: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _texts_in(each, key)
    elif isinstance(value, dict):
        for name, each in value.items():
            yield from () if name == "sandbox" else _texts_in(each, name)

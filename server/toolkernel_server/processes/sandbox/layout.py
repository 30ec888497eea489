"""What a config says that no sandbox may read, and what none may write.

Reading is prevented: a hidden path is left out of whatever holds it. Writing cannot be, because
whoever may write a folder may rename what is in it. So a config that allows that is refused.
"""

import glob
from collections.abc import Iterator
from itertools import permutations

from toolkernel_server.config.credentials import ANY_SCOPE, DEFAULT_SCOPE
from toolkernel_server.config.loading import Config
from toolkernel_server.errors import ConfigError
from toolkernel_server.processes.sandbox.launcher import temporary_directory
from toolkernel_server.processes.sandbox.paths import hiding, holds, overlaps, resolve
from toolkernel_server.processes.sandbox.request import SCRATCH_PREFIX
from toolkernel_server.processes.server_files import ServerFiles, as_glob

_POSTGRES = ("/run/postgresql", "/tmp/.s.PGSQL.*")
_OWN_ROOTS = (
    "give each scope's credentials a workspace_root of their own, such as "
    '"workspaces/acme", or "workspaces/{scope}" under [jwt]'
)


class Layout:
    def __init__(self, config: Config) -> None:
        """This raises ConfigError if the scopes' workspaces cannot be kept apart."""
        self.files = ServerFiles(config, with_data=True)
        self._hidden = ["/dev", "/proc", *(_POSTGRES * ("://" in config.settings.server.store))]
        """These are globs."""
        self._hidden += [each for path in self.files.secrets for each in hiding(path)]
        self.roots = dict.fromkeys(self._roots_of(config))
        self._is_shared = len({scope for scope, _ in self.roots}) > 1 or bool(config.settings.jwt)
        for folder in ("/tmp", temporary_directory()):
            self._hidden.append(f"{glob.escape(folder)}/{SCRATCH_PREFIX}*")
        if self._is_shared:
            self._keep_scopes_apart()

    def hidden_near(self, path: str) -> list[str]:
        """Return the globs of what is hidden inside this path, or around it."""
        return [each for each in self._hidden if overlaps(path, each)]

    def check_workspace_roots(self) -> None:
        for _, root in self.roots:
            if fault := self.files.fault_in(root):
                raise ConfigError(
                    f"the workspace root {root} {fault}, and a sandbox can write its workspace; "
                    'set workspace_root to a folder of its own, such as "workspace"'
                )

    def check_writable(self, path: str) -> None:
        fault = self.files.fault_in(path)
        for scope, root in self.roots if self._is_shared else ():
            if overlaps(path, as_glob(root)):
                fault = fault or f"has the workspaces of {_describe(scope)}"
        if fault:
            raise ConfigError(f"sandbox.write: {path} {fault}; name a folder that does not")

    def check_workspace(self, scope: str, workspace: str) -> None:
        """A call may have come under an earlier config. This raises PermissionError."""
        own = [r.replace(ANY_SCOPE, scope) for s, r in self.roots if s in (scope, None)]
        is_checked = any(holds(root, workspace) for root in own)
        if not is_checked and (self._is_shared or self.files.fault_in(workspace)):
            raise PermissionError(0, "a sandbox may not write its workspace")

    def _roots_of(self, config: Config) -> Iterator[tuple[str | None, str]]:
        """Yield the workspace roots of the scopes that can run tools. None is any JWT's scope."""
        settings = config.settings
        identities = (*settings.tokens, *settings.certificates)
        named: list[tuple[str | None, str]] = [
            (each.scope, each.workspace_root) for each in identities if "execute" in each.roles
        ]
        if jwt := settings.jwt:
            if ANY_SCOPE not in jwt.workspace_root:
                raise ConfigError(f"a JWT can name any scope, so for a sandbox, {_OWN_ROOTS}")
            named.append((None, jwt.workspace_root))
        for scope, root in named or [(DEFAULT_SCOPE, "")]:
            path = config.base_dir / (root or config.workspace_root)
            self.files.add_links([path])
            yield scope, resolve(str(path))[0]

    def _keep_scopes_apart(self) -> None:
        for (scope, root), (other, its_root) in permutations(self.roots, 2):
            if scope in (other, None):
                continue
            is_its_own = other is None and holds(its_root.replace(ANY_SCOPE, scope or ""), root)
            if not is_its_own and overlaps(root, as_glob(its_root)):
                raise ConfigError(
                    f"a sandbox of {_describe(scope)} and one of {_describe(other)} could reach "
                    f"each other's files in {min(root, its_root, key=len)}; {_OWN_ROOTS}, and "
                    "put none inside another"
                )
        self._hidden += [as_glob(root) for _, root in self.roots]


def _describe(scope: str | None) -> str:
    return "a JWT's scope" if scope is None else f"the scope {scope!r}"

"""The folders in which calls may work. With credentials, none may hold the server's own files.

A tool that reads or writes files keeps to its workspace. If the store or the config were in there,
one tenant could read every other's calls and tokens.
"""

import os
from contextlib import suppress

from toolkernel_server.config.credentials import ANY_SCOPE
from toolkernel_server.config.loading import Config
from toolkernel_server.errors import ConfigError
from toolkernel_server.processes.server_files import ServerFiles


class WorkspaceRoots:
    def __init__(self, config: Config) -> None:
        """This changes nothing on the disk, and raises ConfigError."""
        self.base_dir = config.base_dir
        self.shared = self.real(config.workspace_root)
        """The calls of a credential that has no root of its own are under this one."""
        self._files = ServerFiles(config) if config.settings.are_required else None
        _check_exists(config)
        self._check(config.workspace_root, "[server]")
        for rights in config.settings.all_rights:
            if rights.workspace_root:
                name = getattr(rights, "name", None)
                self._check(rights.workspace_root, repr(name) if name else "[jwt]")

    def real(self, root: str) -> str:
        return os.path.realpath(self.base_dir / root)

    def fault_in(self, real_root: str) -> str | None:
        return self._files.fault_in(real_root) if self._files else None

    def _check(self, root: str, owner: str) -> None:
        if fault := self.fault_in(real := self.real(root)):
            example = f"workspaces/{ANY_SCOPE}" if ANY_SCOPE in root else "workspace"
            raise ConfigError(
                f"the workspace root {real} of {owner} {fault}, so any caller's file tool could "
                f'reach that; set workspace_root to a folder of its own, such as "{example}", and '
                "put only the tools' data there"
            )


def make_default_root(config: Config) -> None:
    """If this fails and a call needs the folder, `WorkspaceRoots` says so."""
    if config.has_default_workspace:
        with suppress(OSError):
            (config.base_dir / config.workspace_root).mkdir(exist_ok=True)


def _check_exists(config: Config) -> None:
    if os.path.isdir(root := config.base_dir / config.workspace_root):
        return
    if not config.has_default_workspace or os.path.lexists(root):
        raise ConfigError(f"the workspace root {root} is not a directory")
    settings = config.settings
    is_needed = any(
        not each.workspace_root and ("execute" in each.roles or each is settings.jwt)
        for each in settings.all_rights
    )
    if is_needed and not os.access(config.base_dir, os.W_OK):
        raise ConfigError(
            f"with credentials the default workspace root is {root}, which the server may not "
            "make; make it, or set workspace_root to a folder of its own"
        )

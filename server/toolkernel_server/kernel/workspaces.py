"""Finds the directory in which a call runs, and keeps it inside the caller's root."""

import os
from pathlib import Path

from toolkernel import ErrorKind, Refusal, RefusedError, ToolResult
from toolkernel._shared.text import capped
from toolkernel_server.calls.request import Request
from toolkernel_server.catalog.toolset import Toolset
from toolkernel_server.errors import invalid


class Workspaces:
    def __init__(self, toolset: Toolset) -> None:
        self._toolset = toolset

    def find(self, request: Request) -> str:
        """This raises RefusedError."""
        own_root, asked = request.options.grant.workspace_root, request.context.workspace
        roots = self._toolset.workspace_roots
        if not own_root and not asked:
            return roots.shared
        if "\0" in asked:
            raise invalid("context.workspace cannot hold a NUL character")
        root = roots.real(own_root) if own_root else roots.shared
        # The call may have come under an earlier config, or its root may have become a link.
        if roots.fault_in(root):
            message = "the credential's workspace root holds the server's own files"
            raise RefusedError(Refusal.PERMISSION_DENIED, message)
        path = Path(os.path.realpath(Path(root, asked)))
        shown = repr(capped(asked, 256))
        if not path.is_relative_to(root):
            message = f"the workspace {shown} is outside the workspace root"
            raise RefusedError(Refusal.PERMISSION_DENIED, message)
        if not os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises for a name that is too long)
            raise invalid(f"the workspace {shown} is not a directory")
        return str(path)

    def find_again(self, request: Request) -> str | ToolResult:
        """A link in the path may have changed while the call waited. It then gets a result."""
        try:
            return self.find(request)
        except RefusedError as error:
            return ToolResult.failure(f"The call cannot run: {error}.", kind=ErrorKind.DENIED)

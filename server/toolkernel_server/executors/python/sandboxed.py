"""The script that starts a sandboxed worker.

Landlock cannot let a process list a folder without letting it list all below, such as other
tenants' workspaces. So a worker may read the code in a folder that it cannot list, and Python's own
finder, which lists, would not find it. The server's packages may be in such a folder too.
"""

import os
import sys
from importlib.machinery import ModuleSpec, all_suffixes
from importlib.util import spec_from_file_location


class UnlistedFolder:
    """Finds a module by trying each name that its file could have."""

    def __init__(self, folder: str) -> None:
        if not _cannot_be_listed(folder):
            raise ImportError("the usual finder will do")
        self._folder = folder

    def find_spec(self, name: str, target: object = None) -> ModuleSpec | None:
        base = f"{self._folder}/{name.rpartition('.')[2]}"
        for stem in (f"{base}/__init__", base):
            for suffix in all_suffixes():
                if os.access(stem + suffix, os.R_OK):
                    return spec_from_file_location(name, stem + suffix)
        if not os.access(f"{base}/", os.X_OK):
            return None
        namespace = ModuleSpec(name, None)
        namespace.submodule_search_locations = [base]
        return namespace


def _cannot_be_listed(folder: str) -> bool:
    try:
        os.scandir(folder).close()
    except OSError as error:
        return isinstance(error, PermissionError)
    return False


if __name__ == "__main__":
    sys.path[:] = sys.argv[2:]
    sys.path_hooks.insert(0, UnlistedFolder)
    sys.path_importer_cache.clear()
    from toolkernel_server.executors.python.worker import main

    main(main_fd=3, side_fd=4)

"""Imports the user's code, which the config names by file or by import name."""

import hashlib
import importlib
import importlib.util
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from toolkernel_server.errors import ConfigError, suggestion
from toolkernel_server.executors import user_modules

_RELATIVE_IMPORT = re.compile(rb"^[ \t]*from[ \t]+(\.+)[\w.]*[ \t]+import\b", re.MULTILINE)


def load_module(reference: str, base_dir: Path) -> ModuleType:
    path = add_to_path(reference, base_dir)
    importlib.invalidate_caches()
    try:
        with _outside_the_event_loop():
            return _import_file(path) if path else _import(reference)
    except (Exception, SystemExit) as error:
        raise ConfigError(f"cannot import {reference}: {_summary(error)}") from None


def add_to_path(reference: str, base_dir: Path) -> Path | None:
    """Let the module's neighbours be imported. Return its file, unless it is an import name."""
    path = (
        (base_dir / reference).resolve() if reference.endswith(".py") or "/" in reference else None
    )
    if path and not path.is_file():
        raise ConfigError(f"the file {path} does not exist")
    # Each directory goes last, so that a tool file called json.py or email.py hides no module that
    # the server needs.
    for directory in (path.parent, _outside_its_packages(path.parent)) if path else (base_dir,):
        if str(directory) not in sys.path:
            sys.path.append(str(directory))
    return path


def _outside_its_packages(directory: Path) -> Path:
    while (directory / "__init__.py").is_file() and directory != directory.parent:
        directory = directory.parent
    return directory


@contextmanager
def _outside_the_event_loop() -> Iterator[None]:
    """Let a module call `asyncio.run` as it is imported.

    Another thread would allow that too, but what a module makes there, such as a SQLite connection,
    might refuse to be used by its `async` tools.
    """
    asyncio = sys.modules.get("asyncio")
    if not (asyncio and (loop := asyncio._get_running_loop())):
        yield
        return
    asyncio._set_running_loop(None)
    asyncio.set_event_loop(loop)
    try:
        yield
    finally:
        asyncio.set_event_loop(loop)
        asyncio._set_running_loop(loop)


def load_object(reference: str, base_dir: Path) -> Any:
    """Return the object that "module:name" or "file.py:name" refers to."""
    module_reference, _, name = reference.rpartition(":")
    if not module_reference:
        raise ConfigError(f"{reference!r} must be written as module:name or file.py:name")
    module = load_module(module_reference, base_dir)
    if not hasattr(module, name):
        public = (known for known in vars(module) if not known.startswith("_"))
        raise ConfigError(f"{module_reference} has no {name!r}; {suggestion(name, public)}")
    return getattr(module, name)


def _import(name: str) -> ModuleType:
    user_modules.note_import(name)
    return importlib.import_module(name)


def _import_from_its_package(path: Path, levels: int) -> ModuleType:
    """A folder needs no __init__.py to be a package, so the relative imports count too."""
    root = _outside_its_packages(path.parents[levels])
    if str(root) not in sys.path:
        sys.path.append(str(root))
    parts = path.with_suffix("").relative_to(root).parts
    module = _import(".".join(parts).removesuffix(".__init__"))
    if Path(module.__file__ or "").resolve() != path:
        raise ImportError(f"another package is also named {parts[0]}")
    return module


def _import_file(path: Path) -> ModuleType:
    if dots := _RELATIVE_IMPORT.findall(path.read_bytes()):
        return _import_from_its_package(path, max(map(len, dots)))
    # The file is imported under its own name if that is free, so that `import tools` in a file
    # beside it gets the same module.
    own = importlib.util.find_spec(path.stem) if path.stem.isidentifier() else None
    if own and own.origin and Path(own.origin).resolve() == path:
        return _import(path.stem)
    name = f"toolkernel_file_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    if name not in sys.modules:
        user_modules.note_import(name)
        spec = importlib.util.spec_from_file_location(name, path)
        if spec is None or spec.loader is None:
            raise ImportError("it is not a .py file")
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _summary(error: BaseException) -> str:
    """Describe the error, with the line of the imported file that led to it."""
    summary = f"{type(error).__name__}: {error}"
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.name == "<module>"]
    if frames and not isinstance(error, SyntaxError):
        summary += f" ({Path(frames[0].filename).name}, line {frames[0].lineno})"
    return summary

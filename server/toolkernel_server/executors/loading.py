"""Imports the user's code, which the config names by file or by import name."""

import hashlib
import importlib
import importlib.util
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from toolkernel_server.errors import ConfigError, suggestion
from toolkernel_server.executors import user_modules


def load_module(reference: str, base_dir: Path) -> ModuleType:
    is_file = reference.endswith(".py") or "/" in reference
    path = (base_dir / reference).resolve()
    if is_file and not path.is_file():
        raise ConfigError(f"the file {path} does not exist")
    # The directory goes last, so that a tool file called json.py or email.py hides no module that
    # the server needs.
    if (directory := str(path.parent if is_file else base_dir)) not in sys.path:
        sys.path.append(directory)
    importlib.invalidate_caches()
    try:
        return _import_file(path) if is_file else _import(reference)
    except (Exception, SystemExit) as error:
        raise ConfigError(f"cannot import {reference}: {_summary(error)}") from None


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


def _import_file(path: Path) -> ModuleType:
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

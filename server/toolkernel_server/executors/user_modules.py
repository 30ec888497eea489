"""Tracks the modules that are the user's own, so that a reload can import them afresh.

They are the modules that the config names, and those that were imported after the first of these
and are not installed libraries. Libraries stay, because many cannot be imported twice. A function
keeps its module's globals alive, so a tool that is running goes on with its old code.
"""

import hashlib
import linecache
import marshal
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import cast

_OUR_PACKAGES = ("toolkernel", "toolkernel_server")

_imported_earlier: set[str] = set()
_named: set[str] = set()
_directories: set[Path] = set()


def note_import(name: str) -> None:
    """Call this before importing a module that the config names."""
    if not _imported_earlier:
        _imported_earlier.update(sys.modules)
    if not _is_ours(name):
        _named.add(name)


def note_files(files: Iterable[str]) -> None:
    """Take note of the user's files that a worker has imported."""
    _directories.update(Path(file).parent for file in files)


def digest_of(files: Iterable[str]) -> bytes:
    """Hash the files' text. Their compiled code can differ from one start to the next."""
    digest = hashlib.sha256()
    for file in sorted(files):
        with suppress(OSError):  # It was deleted since, or only a sandbox can see it.
            digest.update(Path(file).read_bytes())
    return digest.digest()


def directories() -> set[Path]:
    own = {Path(vars(module)["__file__"]).parent for module in _user_modules().values()}
    return own | _directories


def import_from(code: dict[str, bytes]) -> None:
    """Have this worker run the code that is given for a file, whatever has been saved since.

    Any other file of the user's is compiled from its text, and added.
    """
    from_disk = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        if _is_ours(name) or (name not in _named and loader.path.startswith(_libraries())):
            return from_disk(loader, name)
        if loader.path not in code:
            compiled = loader.source_to_code(loader.get_data(loader.path), loader.path)
            code[loader.path] = marshal.dumps(compiled)
        return cast(CodeType, marshal.loads(code[loader.path]))

    _libraries()  # This imports a module of its own.
    SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]


@contextmanager
def imported_afresh() -> Iterator[None]:
    """Forget the user's modules. If the block fails, they are put back."""
    before = _forget()
    try:
        yield
    except BaseException:
        _forget()
        sys.modules.update(before)
        raise


def _forget() -> dict[str, ModuleType]:
    modules = _user_modules()
    for name, module in modules.items():
        del sys.modules[name]
        # Python would trust the bytecode after an edit that keeps the size, within the same second.
        if bytecode := vars(module).get("__cached__"):
            with suppress(OSError):
                Path(bytecode).unlink()
        # `from package import module` would find the old one here, if the package is not reloaded.
        package, _, attribute = name.rpartition(".")
        if package in sys.modules and package not in modules:
            vars(sys.modules[package]).pop(attribute, None)
    linecache.clearcache()
    return modules


def _user_modules() -> dict[str, ModuleType]:
    found = {}
    for name, module in list(sys.modules.items()) if _imported_earlier else ():
        file = vars(module).get("__file__") if type(module) is ModuleType else None
        if not (isinstance(file, str) and file.endswith(".py")) or _is_ours(name):
            continue
        if name in _named or not (name in _imported_earlier or file.startswith(_libraries())):
            found[name] = module
    return found


def is_users(namespace: Mapping[str, object]) -> bool:
    """Tell whether the module that has these globals is the user's own."""
    name, file = str(namespace.get("__name__")), namespace.get("__file__")
    if _is_ours(name) or not isinstance(file, str):
        return False
    return name in _named or not file.startswith(_libraries())


def _is_ours(name: str) -> bool:
    return name.partition(".")[0] in _OUR_PACKAGES


@cache
def _libraries() -> tuple[str, ...]:
    paths = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return tuple(f"{path}/" for path in paths)

"""Tracks the modules that are the user's own, so that a reload can import them afresh.

They are the modules that the config names, and those that were imported after the first of these
and are not installed libraries. Libraries stay, because many cannot be imported twice. A function
keeps its module's globals alive, so a tool that is running goes on with its old code.
"""

import linecache
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

_OUR_PACKAGES = ("toolkernel", "toolkernel_server")

_imported_earlier: set[str] = set()
_named: set[str] = set()


def note_import(name: str) -> None:
    """Call this before importing a module that the config names."""
    if not _imported_earlier:
        _imported_earlier.update(sys.modules)
    if not _is_ours(name):
        _named.add(name)


def directories() -> set[Path]:
    return {Path(vars(module)["__file__"]).parent for module in _user_modules().values()}


def sources() -> dict[str, bytes]:
    """Return the text of each of the user's modules, by file. Call this just after an import."""
    found = {}
    for module in _user_modules().values():
        with suppress(OSError):
            found[vars(module)["__file__"]] = Path(vars(module)["__file__"]).read_bytes()
    return found


def import_from(sources: Mapping[str, bytes]) -> None:
    """Have this process import those texts, whatever has been saved in their files since."""
    from_disk = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        if (text := sources.get(loader.path)) is None:
            return from_disk(loader, name)
        return compile(text, loader.path, "exec", dont_inherit=True)

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]


@contextmanager
def imported_afresh() -> Iterator[None]:
    """Forget the user's modules. If the block fails, they are put back as they were."""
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


def _is_ours(name: str) -> bool:
    return name.partition(".")[0] in _OUR_PACKAGES


@cache
def _libraries() -> tuple[str, ...]:
    paths = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return tuple(f"{path}/" for path in paths)

"""The paths that a program must be able to read in order to start."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import all_suffixes
from pathlib import Path

import toolkernel

# Much of /etc is secret, and a server that runs as root could read it all. The list names files
# rather than folders where it can, because bubblewrap needs a mount for each folder.
_IN_ETC = (
    *("alternatives", "fonts/fonts.conf", "gitconfig", "group", "java-*", "ld.so.cache"),
    *("localtime", "mime.types", "nsswitch.conf", "os-release", "passwd", "ssl/openssl.cnf"),
    "python3*/sitecustomize.py",
)
_IN_ETC_FOR_THE_NETWORK = (
    *("ca-certificates", "crypto-policies", "gai.conf", "hosts", "pki/ca-trust", "pki/tls/certs"),
    *("protocols", "resolv.conf", "services", "ssl/cert.pem", "ssl/certs"),
)
_BESIDE_BIN = ("bin", "lib", "lib64", "libexec", "pyvenv.cfg")
_MAX_INTERPRETERS = 4


def of_the_system(network: bool) -> Iterator[Path]:
    yield from map(Path, ("/usr", "/bin", "/sbin", "/nix/store"))
    yield from Path("/").glob("lib*")
    for name in _IN_ETC + _IN_ETC_FOR_THE_NETWORK * network:
        yield from Path("/etc").glob(name)


def of_a_program(program: Path, search_path: str, depth: int = 0) -> Iterator[Path]:
    """Yield the program, its installation if it is in a `bin` folder, and its interpreter's."""
    yield program
    for folder in (program.parent, program.resolve().parent):
        if folder.name == "bin":
            yield from (folder.parent / name for name in _BESIDE_BIN)
            if (folder.parent / "lib/jvm.cfg").exists():  # Any other `conf` may hold passwords.
                yield folder.parent / "conf"
    for interpreter in _interpreters(program) if depth < _MAX_INTERPRETERS else ():
        if found := shutil.which(interpreter, path=search_path):
            yield from of_a_program(Path(found).absolute(), search_path, depth + 1)


def of_a_python_worker() -> Iterator[Path]:
    """Yield the libraries whole, and only the code of any other folder on the import path."""
    yield from of_a_program(Path(sys.executable), os.defpath)
    yield from own_packages()
    for folder in (Path(entry).absolute() for entry in sys.path):
        if folder.name in ("site-packages", "dist-packages") or folder.is_file():
            yield folder
        elif not folder.is_relative_to(Path(sys.base_prefix, sys.platlibdir)):
            yield from _importable_in(folder)


def own_packages() -> list[Path]:
    return [Path(toolkernel.__file__).parent, Path(__file__).parents[2]]


def _interpreters(script: Path) -> list[str]:
    with suppress(OSError), script.open("rb") as file:
        if (line := file.readline(256)).startswith(b"#!") and (words := line[2:].split()):
            return [os.fsdecode(word) for word in words[: 2 if words[0].endswith(b"/env") else 1]]
    return []


def _importable_in(folder: Path) -> Iterator[Path]:
    with suppress(OSError):
        for entry in folder.iterdir():
            if entry.name.endswith(tuple(all_suffixes())) or os.path.isfile(entry / "__init__.py"):
                yield entry

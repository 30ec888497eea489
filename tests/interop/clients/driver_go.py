import shutil
import subprocess

from tests.interop.clients.harness import PROGRAMS, Driver
from tests.support.servers import ROOT

MODULE = "toolkernel.invalid/toolkernel"


def go(directory, *arguments, **options):
    subprocess.run(["go", *arguments], cwd=directory, check=True, **options)


def depend_on_the_client(directory):
    """Make a module of the Go files in this directory, with the commands of docs/go.md."""
    go(directory, "mod", "init", "outside")
    go(directory, "mod", "edit", "-replace", f"{MODULE}={ROOT}/client/go")
    go(directory, "mod", "tidy")


def build(directory):
    """The program exits with an error if it has had a data race, or leaves a goroutine behind."""
    shutil.copy(PROGRAMS / "driver.go", directory)
    depend_on_the_client(directory)
    go(directory, "build", "-race", "-o", "driver")
    return [directory / "driver"]


DRIVERS = [Driver("go", build)]

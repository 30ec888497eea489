"""The `toolkernel` command of the client-only distribution, which has just `proto`."""

import argparse
import runpy
from importlib.util import find_spec
from pathlib import Path

from toolkernel._shared.protos import write_protos


def main() -> None:
    if find_spec("toolkernel_server"):  # Both are installed, and this script replaced the server's.
        runpy.run_module("toolkernel_server", run_name="__main__")
        return
    parser = argparse.ArgumentParser(
        prog="toolkernel",
        usage="toolkernel proto DIR\nThis is toolkernel-client. Other commands need toolkernel.",
        description="Write the .proto files under DIR, to generate stubs from.",
    )
    parser.add_argument("command", choices=["proto"])
    parser.add_argument("directory", metavar="DIR", type=Path)
    try:
        print(*write_protos(parser.parse_args().directory), sep="\n")
    except OSError as error:
        parser.exit(2, f"toolkernel: cannot write {error.filename}: {error.strerror}\n")

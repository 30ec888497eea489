"""The `toolkernel` command."""

import gc
import io
import os
import sys

from toolkernel_server.installation import mixed_installation


def main() -> None:
    # Imports make many objects and hardly any garbage, so collections would be wasted.
    gc.set_threshold(200_000)
    # gRPC reads this variable when it is imported.
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
    if isinstance(sys.stdout, io.TextIOWrapper):  # Some locales cannot encode all that tools print.
        sys.stdout.reconfigure(errors="backslashreplace")

    if fault := mixed_installation():
        print(f"toolkernel: {fault}", file=sys.stderr)
        sys.exit(2)

    from toolkernel import KernelError, RefusedError
    from toolkernel_server.cli.app import app
    from toolkernel_server.cli.exits import Exit
    from toolkernel_server.cli.terminal import complain
    from toolkernel_server.errors import ConfigError

    try:
        app(prog_name="toolkernel")
    except ConfigError as error:
        from toolkernel_server.redaction.keyring import without_credentials

        complain(without_credentials(str(error)))
        sys.exit(Exit.USAGE)
    except RefusedError as error:
        complain(f"{error} ({error.code})")
        sys.exit(Exit.REFUSED)
    except KernelError as error:
        complain(str(error))
        sys.exit(Exit.UNAVAILABLE)

"""Runs a command on a pseudo-terminal, as a person would."""

import os
import pty
import subprocess
from contextlib import suppress

from tests.support.servers import COMMAND


def on_a_terminal(server, *arguments, answer):
    """Return the exit code and the screen. The answer is typed ahead of any question."""
    ours, theirs = pty.openpty()
    command = [*COMMAND, *arguments, "--target", server.address]
    with os.fdopen(ours, "r+b", buffering=0) as terminal:
        terminal.write(f"{answer}\n".encode())
        with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs) as process:
            os.close(theirs)
            screen = b""
            with suppress(OSError):  # Linux says EIO once the command has closed its end.
                while piece := terminal.read(4096):
                    screen += piece
    return process.returncode, screen.decode()

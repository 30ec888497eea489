"""Passes what a child prints on to the server's log, without the credentials that it was given."""

import os
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, Any

from toolkernel_server.processes.spawner import Child, Start
from toolkernel_server.redaction.keyring import Keyring
from toolkernel_server.redaction.scrubbing import Stream
from toolkernel_server.units import KIB


def with_scrubbed_log(start: Start, keyring: Keyring) -> Start:
    """A child that has no credential writes to the log directly."""

    async def start_relayed(
        argv: Sequence[str], *, stdout: int | None = None, **options: Any
    ) -> Child:
        child = await start(argv, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options)
        for pipe in [child.stderr] if stdout == subprocess.PIPE else [child.stdout, child.stderr]:
            arguments = (pipe, keyring.scrubber.stream())
            threading.Thread(target=_relay, args=arguments, name="log-relay", daemon=True).start()
        return child

    return start_relayed if keyring.values else start


def _relay(pipe: IO[bytes], stream: Stream) -> None:
    with pipe:
        while data := os.read(pipe.fileno(), 64 * KIB):
            _write(stream.write(data))
    _write(stream.end())


def _write(data: bytes) -> None:
    """It takes no lock, which a daemon thread could still hold when the interpreter exits."""
    with suppress(OSError):
        while data and sys.__stderr__:
            data = data[os.write(sys.__stderr__.fileno(), data) :]

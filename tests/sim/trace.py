"""What happened in a simulation, in order, for a person to read."""

import asyncio
import logging
from traceback import format_exception

from tests.sim.loop import current_process


class Trace(logging.Handler):
    """It also takes the servers' log."""

    def __init__(self):
        super().__init__()
        self.entries = []
        self.exceptions = []
        """These were logged with a traceback, so the server did not expect them."""
        self._loop = asyncio.get_running_loop()

    def add(self, who, what):
        self.entries.append((self._loop.time(), who, what))

    def emit(self, record):
        message = record.getMessage().partition("\n")[0]
        self.add(getattr(current_process(), "name", ""), f"logs: {message}")
        if record.exc_info:
            self.exceptions.append(f"{message}\n{''.join(format_exception(record.exc_info[1]))}")

    def __str__(self):
        return "\n".join(f"{at:10.6f}  {who:8}{what}" for at, who, what in self.entries)

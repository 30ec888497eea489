"""Keeps the tools that run inside the server's process from disturbing it."""

import logging
import os
import resource
import signal
import sys
import threading
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TextIO

import uvloop

_log = logging.getLogger("toolkernel")

_EXIT_TIMEOUT = 2.0


def prepare() -> TextIO:
    """From here on, tools print to the log and read end of file. Returns the real stdout."""
    with suppress(ValueError):  # Each running command takes three descriptors.
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))
    _tie_forks_to_this_process()
    stdout = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    nothing = os.open(os.devnull, os.O_RDONLY)
    os.dup2(nothing, 0)
    os.close(nothing)
    return stdout


def run(main: Coroutine[Any, Any, None]) -> None:
    """Unlike asyncio.run, this does not wait for ever on a tool that ignores cancellation."""
    loop = uvloop.new_event_loop()
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # The server sets its own handler later.
    task = loop.create_task(main)
    task.add_done_callback(lambda _: loop.stop())
    while not task.done():
        try:
            loop.run_forever()
        except (SystemExit, KeyboardInterrupt) as error:  # asyncio lets these out of any task.
            if not task.done():
                _log.error("a tool's task raised %r; the server goes on", error)
    task.result()


def exit_soon() -> None:
    """Python joins threads as it exits, and a tool may have left one that never ends."""
    timer = threading.Timer(_EXIT_TIMEOUT, os._exit, [0])
    timer.daemon = True
    timer.start()


def _tie_forks_to_this_process() -> None:
    """A fork holds our port and our store's lock, so one that outlived us would block a restart."""
    their_end, our_end = os.pipe()
    unclosed = [our_end]

    def exit_with_the_server() -> None:
        os.read(their_end, 1)
        os._exit(1)

    def in_fork() -> None:
        while unclosed:
            os.close(unclosed.pop())
        # Otherwise a signal to the fork would reach our event loop, through a shared descriptor.
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        threading.Thread(target=exit_with_the_server, daemon=True).start()

    os.register_at_fork(after_in_child=in_fork)

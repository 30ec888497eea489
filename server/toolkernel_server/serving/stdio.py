"""The process of `toolkernel mcp`: from its pipes and a kernel, to a clean exit.

The end of the input and a signal both stop it, and neither cancels a call. Clients close the input
and send SIGTERM soon afterwards, so only a second signal cuts an embedded kernel's drain short.
"""

import asyncio
import fcntl
import gc
import logging
import os
import signal
import time
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

from toolkernel._shared.transport import Transport
from toolkernel.v1 import kernel_pb2 as pb
from toolkernel_server.errors import ConfigError
from toolkernel_server.serving import process
from toolkernel_server.telemetry import logs
from toolkernel_server.transports.mcp.access import Access
from toolkernel_server.transports.mcp.calls import Questions
from toolkernel_server.transports.mcp.stdio import StdioServer

if TYPE_CHECKING:
    from toolkernel_server.config.loading import Config
    from toolkernel_server.kernel.observer import Observer

_log = logging.getLogger("toolkernel")

_RELAY_ANSWER_TIMEOUT = 25.0
_EMBEDDED_ANSWER_TIMEOUT = 1.0
_STORE_TIMEOUT, _STORE_POLL_INTERVAL = 10.0, 0.05


class _Pipes(NamedTuple):
    input: BinaryIO
    output: BinaryIO


class _Signals:
    def __init__(self) -> None:
        self.first, self.second = asyncio.Event(), asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, self._count)

    def _count(self) -> None:
        (self.second if self.first.is_set() else self.first).set()


def relay(kernel: Transport, *, elicits: bool) -> None:
    """Serve a kernel that runs elsewhere, and close its transport. Raises KernelError."""
    logs.configure("text")
    process.run(_relay(kernel, _take_pipes(), elicits))
    process.exit_soon()


def embed(config: "Config", *, elicits: bool) -> None:
    """Serve a kernel that runs in this process. Raises ConfigError."""
    from toolkernel_server.telemetry.exporting import exporting

    logs.configure(config.settings.server.log_format)
    pipes = _take_pipes()
    logs.scrub_what_tools_print()
    with _turn_at_the_store(config), exporting() as observer:
        process.run(_embed(config, observer, pipes, elicits))
    process.exit_soon()


async def _relay(kernel: Transport, pipes: _Pipes, elicits: bool) -> None:
    try:
        server = StdioServer(await _access(kernel), *pipes, Questions(approvals=elicits))
        signals = _Signals()
        async with server.running():
            await _until_any(server.input_ended.wait(), signals.first.wait())
            answers = server.all_answered.wait()
            await _until_any(answers, signals.first.wait(), timeout=_RELAY_ANSWER_TIMEOUT)
    finally:
        await kernel.close()


async def _embed(
    config: "Config", observer: "Observer | None", pipes: _Pipes, elicits: bool
) -> None:
    from toolkernel_server.api.dispatch import Api
    from toolkernel_server.assembly import open_kernel
    from toolkernel_server.transports.in_process import InProcessTransport

    async with open_kernel(config, observer=observer) as running:
        await running.start()
        signals = _Signals()
        # The client that started this process needs no credential, even if the config lists some.
        api = Api(running.kernel, running.runs, running.views, authenticator=None)
        # With no port, nobody could resolve a call in doubt, so the user may confirm its repeat.
        questions = Questions(approvals=elicits, repeats=True)
        server = StdioServer(await _access(InProcessTransport(api)), *pipes, questions)
        async with server.running():
            await _until_any(server.input_ended.wait(), signals.first.wait())
            # A request that came just before the end of the input has yet to reach the kernel.
            answers = server.all_answered.wait()
            await _until_any(answers, signals.first.wait(), timeout=_EMBEDDED_ANSWER_TIMEOUT)
            timeout = config.settings.server.drain_timeout
            if running.kernel.busy:
                _log.info("shutting down: running calls have %g s", timeout)
            await _until_any(running.drain(), signals.second.wait(), timeout=timeout)
            await running.runs.supervisor.stop()
            await running.kernel.close()
            await _until_any(server.all_answered.wait(), timeout=_EMBEDDED_ANSWER_TIMEOUT)


async def _access(kernel: Transport) -> Access:
    gc.freeze()  # What was imported stays for good.
    gc.set_threshold(10_000)
    return Access(kernel, await kernel.unary("GetCaller", pb.GetCallerRequest()))


def _take_pipes() -> _Pipes:
    """Move the protocol to private descriptors, where no tool can print to it or read from it."""
    input = os.dup(0)
    with process.prepare() as stdout:
        output = os.dup(stdout.fileno())
    # A thread may still be blocked on one at exit, so they are never closed.
    return _Pipes(os.fdopen(input, "rb", closefd=False), os.fdopen(output, "wb", closefd=False))


@contextmanager
def _turn_at_the_store(config: "Config") -> Iterator[None]:
    """Wait for an earlier `toolkernel mcp` to exit, as a client that restarts one does not.

    Taking another store instead would let a call that is sent again run twice.
    """
    if "://" in (store := config.settings.server.store):
        yield
        return
    path = config.base_dir / store
    try:
        lock = Path(f"{path}-mcp-lock").open("ab")  # noqa: SIM115
    except OSError as error:
        raise ConfigError(f"cannot open the store {path}: {error.strerror}") from None
    with lock:
        if not _try_to_lock(lock):
            _log.info("waiting for another `toolkernel mcp` to leave the store %s", path)
            deadline = time.monotonic() + _STORE_TIMEOUT
            while not _try_to_lock(lock):
                if time.monotonic() > deadline:
                    raise ConfigError(
                        f"the store {path} is in use by another `toolkernel mcp`; for several "
                        "clients, run `toolkernel serve` and pass --target, or give each a --store"
                    )
                time.sleep(_STORE_POLL_INTERVAL)
        yield


def _try_to_lock(file: BinaryIO) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


async def _until_any(*awaitables: Awaitable[Any], timeout: float | None = None) -> None:
    waits = [asyncio.ensure_future(each) for each in awaitables]
    try:
        await asyncio.wait(waits, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for wait in waits:
            wait.cancel()

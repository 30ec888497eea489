"""The server process: from a config to `listening on`, and from a signal to a clean exit."""

import asyncio
import gc
import logging
import signal
from typing import TextIO

from toolkernel_server.assembly import open_kernel
from toolkernel_server.config import Config
from toolkernel_server.kernel.kernel import Kernel
from toolkernel_server.model.errors import ConfigError
from toolkernel_server.rpc.addresses import Address, parse_address
from toolkernel_server.rpc.server import RpcServer
from toolkernel_server.serving import process

_log = logging.getLogger("toolkernel")


def serve(config: Config, *, allow_anonymous: bool) -> None:
    """Run until SIGTERM or SIGINT. Raises ConfigError."""
    address = parse_address(config.settings.server.listen, config.base_dir)
    _check_exposure(address, allow_anonymous)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    _log.setLevel(logging.INFO)
    stdout = process.prepare()
    process.run(_serve(config, address, stdout))


def _check_exposure(address: Address, allow_anonymous: bool) -> None:
    try:
        exposed = not allow_anonymous and not address.is_local()
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"cannot listen on {address}: {error}") from None
    if exposed:
        raise ConfigError(
            f"anyone who can reach {address} could run these tools; "
            "listen on loopback or a Unix socket, or pass --allow-anonymous"
        )


async def _serve(config: Config, address: Address, stdout: TextIO) -> None:
    server = RpcServer(address, config.settings.limits)
    async with open_kernel(config) as kernel:
        signals: asyncio.Queue[None] = asyncio.Queue()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, None)
        await server.start(kernel)
        try:
            # What was imported stays for good, and calls make many objects but hardly any cycles.
            gc.freeze()
            gc.set_threshold(10_000)
            print(f"listening on {server.address}", file=stdout, flush=True)
            await signals.get()
            await _drain(kernel, config.settings.server.drain_timeout, signals)
            await kernel.close()
        finally:
            await server.stop()


async def _drain(kernel: Kernel, timeout: float, signals: asyncio.Queue[None]) -> None:
    if kernel.busy:
        _log.info("shutting down: running calls have %g s, or until the next signal", timeout)
    waits = [asyncio.ensure_future(kernel.drain()), asyncio.ensure_future(signals.get())]
    await asyncio.wait(waits, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
    for wait in waits:
        wait.cancel()

"""The server process: from a config to `listening on`, and from a signal to a clean exit."""

import asyncio
import gc
import logging
import secrets
import signal
from collections.abc import Callable
from contextlib import nullcontext
from importlib import import_module
from typing import NamedTuple, TextIO

from toolkernel_server.assembly import Assembled, open_kernel
from toolkernel_server.config.credentials import Credentials
from toolkernel_server.config.loading import Config
from toolkernel_server.errors import ConfigError
from toolkernel_server.kernel.observer import Observer
from toolkernel_server.serving import process
from toolkernel_server.telemetry import logs
from toolkernel_server.telemetry.exporting import exporting
from toolkernel_server.transports.addresses import Address, TcpAddress, binding, parse_address

_log = logging.getLogger("toolkernel")


class _Reloads(NamedTuple):
    read_config: Callable[[], Config]
    watches_code: bool
    early_hangups: list[int]


def serve(read_config: Callable[[], Config], *, allow_anonymous: bool, watch: bool = False) -> None:
    """Run until SIGTERM or SIGINT, and read the config again at each reload. Raises ConfigError."""
    early_hangups: list[int] = []  # One that comes before the server is ready must not kill it.
    signal.signal(signal.SIGHUP, lambda number, _: early_hangups.append(number))
    config = read_config()
    settings = config.settings.server
    address = parse_address(settings.listen, config.base_dir)
    http_address = None
    if settings.http_listen:
        http_address = parse_address(settings.http_listen, config.base_dir)
    logs.configure(settings.log_format)
    logs.scrub_what_tools_print()
    for each in filter(None, [address, http_address]):
        with binding(each):  # A bad address fails before a tool is imported or the store migrated.
            _check_exposure(each, config.settings, allow_anonymous)
            each.check_free()
    stdout = process.prepare()
    with exporting() as observer:
        reloads = _Reloads(read_config, watch, early_hangups)
        process.run(_serve(config, reloads, address, http_address, observer, stdout))
    process.exit_soon()


def _check_exposure(address: Address, credentials: Credentials, allow_anonymous: bool) -> None:
    if address.is_local():
        return
    if not credentials.are_required and not allow_anonymous:
        raise ConfigError(
            f"anyone who can reach {address} could run these tools; configure credentials, "
            "listen on loopback or a Unix socket, or pass --allow-anonymous"
        )
    if credentials.are_required and not credentials.tls:
        _log.warning("without [tls], tokens reach %s in the clear", address)


async def _serve(
    config: Config,
    reloads: _Reloads,
    address: Address,
    http_address: Address | None,
    observer: Observer | None,
    stdout: TextIO,
) -> None:
    # gRPC is slow to import, so we import it during the first wait, such as for a worker to start.
    asyncio.get_running_loop().call_soon(import_module, "toolkernel_server.transports.grpc.server")
    async with open_kernel(config, observer=observer) as running:
        from toolkernel_server.api.dispatch import Api
        from toolkernel_server.auth.authentication import Authenticator
        from toolkernel_server.serving.reloading import Reloader
        from toolkernel_server.transports.grpc.server import RpcServer

        authenticator = Authenticator(config.settings, config.base_dir)
        reloader = Reloader(config, reloads.read_config, running, authenticator)
        api = Api(running.kernel, running.runs, running.views, authenticator, reloader.reload)
        server = RpcServer(address, config.settings.limits, lambda: authenticator.tls)
        http, announcement = None, [f"listening on {server.address}"]
        console_url = config.settings.server.console_url
        if http_address:
            from toolkernel_server.transports.http.server import HttpServer

            token = secrets.token_hex(16)
            http = HttpServer(
                http_address,
                api.with_startup_token(token),
                config.settings,
                lambda: authenticator.tls,
            )
            await http.bind()
            announcement.append(f"serving HTTP on {http.url}")
            if not authenticator.is_needed:
                announcement.append(f"to approve calls over HTTP, send the bearer token {token}")
            if isinstance(http_address, TcpAddress):
                console_url = console_url or http.url
            if console_url:
                query = "" if authenticator.is_needed else f"?token={token}"
                announcement.append(f"the console is at {console_url.rstrip('/')}/{query}")
        await running.start(console_url)  # A server that cannot bind must take over no calls.
        signals: asyncio.Queue[None] = asyncio.Queue()
        loop = asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, signals.put_nowait, None)
        loop.add_signal_handler(signal.SIGHUP, reloader.start, "SIGHUP")
        if reloads.early_hangups:
            reloader.start("SIGHUP")
        if reloads.watches_code:
            reloader.watch_code()
        await server.start(api)
        try:
            async with http.serving() if http else nullcontext():
                # What was imported stays for good, and calls make many objects but few cycles.
                gc.freeze()
                gc.set_threshold(10_000)
                print(*announcement, sep="\n", file=stdout, flush=True)
                await signals.get()
                await reloader.close()
                await _drain(running, config.settings.server.drain_timeout, signals)
                await running.runs.supervisor.stop()
                await running.kernel.close()
        finally:
            await server.stop()


async def _drain(running: Assembled, timeout: float, signals: asyncio.Queue[None]) -> None:
    if running.kernel.busy:
        _log.info("shutting down: running calls have %g s, or until the next signal", timeout)
    waits = [asyncio.ensure_future(running.drain()), asyncio.ensure_future(signals.get())]
    await asyncio.wait(waits, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
    for wait in waits:
        wait.cancel()

"""Runs a kernel inside another program, with no server and no socket."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from toolkernel import AsyncClient
from toolkernel_server.api.dispatch import Api
from toolkernel_server.assembly import open_kernel
from toolkernel_server.config.loading import (
    DEFAULT_FILE,
    Config,
    default_config,
    is_a_file,
    read_config,
)
from toolkernel_server.executors.protocol import Hook, ToolExecutor
from toolkernel_server.kernel.observer import Observer
from toolkernel_server.policy.protocol import PolicyEngine
from toolkernel_server.telemetry import logs
from toolkernel_server.transports.in_process import InProcessTransport


@asynccontextmanager
async def embed(
    source: str | os.PathLike[str] | None = None,
    *,
    store: str | os.PathLike[str] | None = None,
    executors: Sequence[ToolExecutor] = (),
    hooks: Sequence[Hook] = (),
    policy: PolicyEngine | None = None,
    no_config: bool = False,
) -> AsyncIterator[AsyncClient]:
    """Run a kernel on this event loop, and yield a client for it. Raises ConfigError.

    `source` is a config file (*.toml), or a file or import name of tools. A toolkernel.toml beside
    that file, or for a name in the working directory, is read too unless `no_config` is set.
    `store` replaces the config's. Leaving the block drains the kernel as SIGTERM drains a server;
    leaving it by an exception stops the running tools at once.
    """
    logs.scrub_records()
    config = _config_for(os.fspath(source), no_config) if source else default_config()
    if store is not None:
        config = config.with_store(os.fspath(store))
    async with (
        _observing() as observer,
        open_kernel(config, executors, hooks, policy, observer) as running,
    ):
        await running.start()
        # The program that holds the kernel needs no credential, even if the config lists some.
        api = Api(running.kernel, running.runs, running.views, authenticator=None)
        client = AsyncClient(_transport=InProcessTransport(api))
        try:
            yield client
        finally:
            await client.close()
        with suppress(TimeoutError):
            await asyncio.wait_for(running.drain(), config.settings.server.drain_timeout)


def _config_for(source: str, no_config: bool) -> Config:
    if source.endswith(".toml"):
        return read_config(Path(source))
    beside = (Path(source).parent if is_a_file(source) else Path()) / DEFAULT_FILE
    config = read_config(beside) if beside.exists() and not no_config else default_config()
    return config.with_module(source)


@asynccontextmanager
async def _observing() -> AsyncIterator[Observer | None]:
    """Use the program's own OpenTelemetry providers, if it has imported the SDK."""
    if "opentelemetry.sdk.trace" not in sys.modules:
        yield None
        return
    from toolkernel_server.telemetry.spans import OpenTelemetry

    observer = OpenTelemetry()
    try:
        yield observer
    finally:
        await asyncio.to_thread(observer.close)

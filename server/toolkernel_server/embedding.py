"""Runs a kernel inside another program, with no server and no socket."""

import asyncio
import logging
import os
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from toolkernel import AsyncClient
from toolkernel_server.api.dispatch import Api
from toolkernel_server.assembly import open_kernel
from toolkernel_server.config.loading import DEFAULT_FILE, default_config, read_config
from toolkernel_server.executors.protocol import Hook, ToolExecutor
from toolkernel_server.kernel.observer import Observer
from toolkernel_server.policy.protocol import PolicyEngine
from toolkernel_server.transports.in_process import InProcessTransport


@asynccontextmanager
async def embed(
    source: str | os.PathLike[str] | None = None,
    *,
    store: str | os.PathLike[str] | None = None,
    executors: Sequence[ToolExecutor] = (),
    hooks: Sequence[Hook] = (),
    policy: PolicyEngine | None = None,
) -> AsyncIterator[AsyncClient]:
    """Run a kernel on this event loop, and yield a client for it. Raises ConfigError.

    `source` is a config file (*.toml), or a file or import name of tools. `store` replaces the
    config's. Leaving the block drains the kernel as SIGTERM drains a server; leaving it by an
    exception stops the running tools at once.
    """
    name = os.fspath(source or "")
    config = read_config(Path(name)) if name.endswith(".toml") else default_config()
    if name and not name.endswith(".toml"):
        config = config.with_module(name)
        if (beside := Path(name).parent / DEFAULT_FILE).exists():
            message = "%s and its rules are not used; for that, embed it in place of %s"
            logging.getLogger("toolkernel").warning(message, beside, name)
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

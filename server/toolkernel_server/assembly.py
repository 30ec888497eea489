"""Builds a kernel from a config, and takes it apart again."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import NamedTuple

from toolkernel_server.catalog.sources import Source, close_executor
from toolkernel_server.catalog.toolset import Toolset, open_toolset
from toolkernel_server.config.loading import Config
from toolkernel_server.executors.protocol import Hook, ToolExecutor
from toolkernel_server.kernel.admission import Admission
from toolkernel_server.kernel.kernel import Kernel
from toolkernel_server.kernel.observer import Observer
from toolkernel_server.kernel.switches import Switches
from toolkernel_server.model_views.service import ViewService
from toolkernel_server.plans.resources import Resources
from toolkernel_server.plans.service import RunService
from toolkernel_server.policy.protocol import PolicyEngine
from toolkernel_server.store.opening import open_store
from toolkernel_server.store.protocol import ReplicaListener
from toolkernel_server.store.writer import RetryingWriter
from toolkernel_server.webhooks.service import Webhooks

_log = logging.getLogger("toolkernel")


class Assembled(NamedTuple):
    kernel: Kernel
    runs: RunService
    views: ViewService
    toolset: Toolset
    webhooks: Webhooks
    config: Config
    """This is the config that it was built from, whatever a reload has changed since."""
    replica_listeners: list[ReplicaListener]

    async def start(self) -> None:
        """Take over the calls, runs and webhooks that an earlier server left."""
        await self.webhooks.run_only(self.webhooks.prepare(self.config.settings.webhooks))
        await self.kernel.start(self.config.settings.server.retention)
        await self.runs.supervisor.start()
        self.replica_listeners.extend([self.runs.supervisor, self.kernel.replica])

    async def drain(self) -> None:
        await self.runs.supervisor.stop()
        await self.kernel.drain()


@asynccontextmanager
async def open_kernel(
    config: Config,
    executors: Sequence[ToolExecutor] = (),
    hooks: Sequence[Hook] = (),
    policy: PolicyEngine | None = None,
    observer: Observer | None = None,
) -> AsyncIterator[Assembled]:
    """A kernel to start. These executors and hooks follow the config's. Raises ConfigError."""
    server, limits = config.settings.server, config.settings.limits
    async with AsyncExitStack() as stack:
        stack.push_async_callback(lambda: asyncio.gather(*map(close_executor, executors)))
        replica_listeners: list[ReplicaListener] = []
        store = await stack.enter_async_context(
            open_store(server.store, config.base_dir, server.lease, replica_listeners)
        )
        toolset = await stack.enter_async_context(open_toolset(config, hooks, policy))
        for executor in executors:
            kind = type(executor).__name__
            toolset.catalog.add(Source(executor, kind, kind), await executor.list_tools())
        for warning in toolset.warnings():
            _log.warning("%s", warning)
        # Calls and runs share one writer, so a failed write of either marks the server unhealthy.
        writer = RetryingWriter(store, lambda: kernel.on_health_change())
        switches = Switches(store.switches)
        kernel: Kernel = Kernel(
            store,
            toolset.catalog,
            writer=writer,
            limits=limits,
            admission=Admission(toolset, switches, config.base_dir, server.workspace_root, limits),
            observer=observer,
            kill_grace=server.kill_grace,
        )
        stack.push_async_callback(kernel.close)
        resources = Resources(toolset.spawner)
        stack.callback(resources.evaluators.close)
        runs = RunService(kernel, store.runs, writer, resources)
        stack.push_async_callback(runs.supervisor.stop)
        views = ViewService(store, writer, kernel.pacer, kernel.catalog, kernel.limits)
        webhooks = Webhooks(kernel, store.webhooks)
        stack.push_async_callback(webhooks.run_only, [])
        yield Assembled(kernel, runs, views, toolset, webhooks, config, replica_listeners)

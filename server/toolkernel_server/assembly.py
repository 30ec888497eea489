"""Builds a kernel from a config, and takes it apart again."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from typing import NamedTuple

from toolkernel_server.catalog.sources import close_executor
from toolkernel_server.catalog.toolset import Toolset, open_toolset
from toolkernel_server.config.loading import Config
from toolkernel_server.executors.protocol import Hook, ToolExecutor
from toolkernel_server.kernel.kernel import Kernel
from toolkernel_server.kernel.observer import Observer
from toolkernel_server.model_views.service import ViewService
from toolkernel_server.plans.resources import Resources
from toolkernel_server.plans.service import RunService
from toolkernel_server.policy.protocol import PolicyEngine
from toolkernel_server.processes.workspace_roots import make_default_root
from toolkernel_server.redaction.keyring import keep_out_of_messages
from toolkernel_server.store.opening import open_store
from toolkernel_server.store.protocol import ReplicaListener
from toolkernel_server.store.sql.database import Database
from toolkernel_server.store.sql.store import SqlStore
from toolkernel_server.store.writer import RetryingWriter
from toolkernel_server.webhooks.service import Webhooks
from toolkernel_server.world import World


class Assembled(NamedTuple):
    kernel: Kernel
    runs: RunService
    views: ViewService
    toolset: Toolset
    webhooks: Webhooks
    config: Config
    """This is the config that it was built from, whatever a reload has changed since."""
    replica_listeners: list[ReplicaListener]

    async def start(self, console_url: str | None = None) -> None:
        """Take over the calls, runs and webhooks that an earlier server left."""
        await self.webhooks.start(self.config.settings.webhooks, console_url)
        await self.kernel.start()
        await self.runs.start()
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
    *,
    world: World | None = None,
    database: Database | None = None,
) -> AsyncIterator[Assembled]:
    """A kernel to start. These executors and hooks follow the config's. Raises ConfigError.

    A simulation passes its own world, and a database in place of the config's store.
    """
    server, world = config.settings.server, world or World()
    keep_out_of_messages(config.credentials())
    async with AsyncExitStack() as stack:
        stack.push_async_callback(lambda: asyncio.gather(*map(close_executor, executors)))
        replica_listeners: list[ReplicaListener] = []
        store = await stack.enter_async_context(
            aclosing(SqlStore(database))
            if database
            else open_store(server.store, config.base_dir, server.lease, replica_listeners, world)
        )
        make_default_root(config)
        toolset = await stack.enter_async_context(open_toolset(config, executors, hooks, policy))
        # Calls and runs share one writer, so a failed write of either marks the server unhealthy.
        writer = RetryingWriter(store)
        kernel = Kernel(config, store, writer, toolset, world, observer)
        stack.push_async_callback(kernel.close)
        resources = Resources(toolset.spawner, world)
        stack.callback(resources.evaluators.close)
        runs = RunService(kernel, store.runs, writer, resources)
        stack.push_async_callback(runs.supervisor.stop)
        views = ViewService(store, writer, kernel.pacer, kernel.catalog, kernel.limits, world)
        webhooks = Webhooks(kernel, store.webhooks)
        stack.push_async_callback(webhooks.run_only, [])
        yield Assembled(kernel, runs, views, toolset, webhooks, config, replica_listeners)

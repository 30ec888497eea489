"""Builds a kernel from a config, and takes it apart again."""

import logging
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager

from toolkernel_server.config import Config
from toolkernel_server.executors.host import Host
from toolkernel_server.executors.loading import load_object
from toolkernel_server.executors.protocol import Hook, ToolExecutor
from toolkernel_server.executors.registry import create_executor
from toolkernel_server.executors.spawner import Spawner
from toolkernel_server.kernel.catalog import Catalog
from toolkernel_server.kernel.kernel import Kernel
from toolkernel_server.model.errors import ConfigError
from toolkernel_server.store.sqlite import SqliteStore

_log = logging.getLogger("toolkernel")


@asynccontextmanager
async def open_kernel(
    config: Config, executors: Sequence[ToolExecutor] = (), hooks: Sequence[Hook] = ()
) -> AsyncIterator[Kernel]:
    """A running kernel, with these executors and hooks after the config's. Raises ConfigError."""
    settings, base_dir = config
    server = settings.server
    async with AsyncExitStack() as stack:
        spawner = Spawner()
        stack.push_async_callback(spawner.close)
        for executor in executors:
            stack.push_async_callback(_close, executor)
        workspace_root = base_dir / server.workspace_root
        if not workspace_root.is_dir():
            raise ConfigError(f"the workspace root {workspace_root} is not a directory")
        if "://" in server.store:
            raise ConfigError("the store must be the path of a file")
        store = SqliteStore(base_dir / server.store)
        stack.push_async_callback(store.close)

        host = Host(base_dir, spawner, settings.limits, settings.tools)
        catalog = Catalog(settings.tools, settings.limits)
        for number, table in enumerate(settings.executors, start=1):
            with _blame(f"executor {number} ({table.get('kind', 'no kind')})"):
                executor = create_executor(table, host)
                stack.push_async_callback(_close, executor)
                catalog.add(executor, await executor.list_tools())
        for executor in executors:
            catalog.add(executor, await executor.list_tools())
        catalog.warn_of_unused_settings()

        kernel = Kernel(
            store,
            catalog,
            hooks=[*(_load_hook(reference, config) for reference in server.hooks), *hooks],
            limits=settings.limits,
            workspace_root=workspace_root,
            kill_grace=server.kill_grace,
        )
        stack.push_async_callback(kernel.close)
        await kernel.start(server.retention)
        yield kernel


def _load_hook(reference: str, config: Config) -> Hook:
    with _blame("server.hooks"):
        hook: Hook = load_object(reference, config.base_dir)
        if not callable(hook):
            raise ConfigError(f"{reference} is not a function")
    return hook


@contextmanager
def _blame(place: str) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{place}: {error}") from None
    except Exception as error:  # A plug-in's own.
        raise ConfigError(f"{place}: {type(error).__name__}: {error}") from error


async def _close(executor: ToolExecutor) -> None:
    try:
        await executor.close()
    except Exception:
        _log.exception("%s failed to close", type(executor).__name__)

"""Runs the executors under test in a real kernel, and records when attempts enter and leave."""

import asyncio
import json
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from toolkernel import AsyncClient, ToolCall, ToolResult
from toolkernel_server.config.loading import default_config, read_config
from toolkernel_server.embedding import embed
from toolkernel_server.executors.host import Host
from toolkernel_server.executors.protocol import AttemptContext, ToolDefinition, ToolExecutor
from toolkernel_server.executors.registry import create_executors
from toolkernel_server.processes.sandbox.launcher import Launcher
from toolkernel_server.processes.spawner import Spawner

Subject = ToolExecutor | Mapping[str, Any]


@dataclass
class Observations:
    """What happened to each call inside its executor, keyed by the call's id."""

    entered: defaultdict[str, asyncio.Event] = field(
        default_factory=lambda: defaultdict(asyncio.Event)
    )
    left: set[str] = field(default_factory=set)
    on_entry: dict[str, Callable[[], Awaitable[object]]] = field(default_factory=dict)


class _Observed:
    def __init__(self, executor: ToolExecutor, observations: Observations, names: set[str]) -> None:
        self._executor = executor
        self._names = names
        self._observations = observations

    async def list_tools(self) -> Sequence[ToolDefinition]:
        return [tool for tool in await self._executor.list_tools() if tool.name in self._names]

    async def execute(self, call: ToolCall, context: AttemptContext) -> ToolResult:
        if action := self._observations.on_entry.get(call.id):
            await action()
        self._observations.entered[call.id].set()
        try:
            return await self._executor.execute(call, context)
        finally:
            self._observations.left.add(call.id)

    async def close(self) -> None:
        await self._executor.close()


@asynccontextmanager
async def rig(
    subjects: Sequence[Subject], base_dir: Path, tool_names: set[str]
) -> AsyncIterator[tuple[AsyncClient, Observations]]:
    observations = Observations()
    async with AsyncExitStack() as stack:
        directory = Path(stack.enter_context(TemporaryDirectory()))
        is_sandboxed = any(isinstance(each, Mapping) and each.get("sandbox") for each in subjects)
        file = _write_config_for_sandboxes(directory) if is_sandboxed else None
        config = (read_config(file) if file else default_config())._replace(base_dir=base_dir)
        host = Host(config, Spawner(), Launcher())
        stack.push_async_callback(host.spawner.close)
        stack.push_async_callback(host.launcher.close)
        executors = [
            _Observed(executor, observations, tool_names)
            for each in subjects
            for executor in (create_executors(each, host) if isinstance(each, Mapping) else [each])
        ]
        async with embed(file, store=directory / "store.db", executors=executors) as client:
            yield client, observations


def _write_config_for_sandboxes(directory: Path) -> Path:
    """A sandbox needs a workspace of its own, and credentials if it has the network."""
    (workspace := directory / "workspace").mkdir()
    (file := directory / "toolkernel.toml").write_text(
        f"server.workspace_root = {json.dumps(str(workspace), ensure_ascii=False)}\n"
        'tokens = [{ name = "unused", token = "unused" }]\n',
        "utf-8",
    )
    return file

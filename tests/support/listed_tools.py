"""Tools that a test describes, behind an executor that is local or that poses as a server."""

import asyncio
import tomllib
from contextlib import asynccontextmanager

from toolkernel import AsyncClient, ToolResult
from toolkernel_server import ToolDefinition
from toolkernel_server.api.dispatch import Api
from toolkernel_server.assembly import open_kernel
from toolkernel_server.config.loading import Config, Settings
from toolkernel_server.config.settings import parse
from toolkernel_server.executors.discovery import Discovery, RemoteCatalog
from toolkernel_server.transports.in_process import InProcessTransport


def closed(*required, **properties):
    return fields(*required, **properties) | {"additionalProperties": False}


def fields(*required, **properties):
    """A string stands for a type."""
    schemas = {name: {"type": s} if isinstance(s, str) else s for name, s in properties.items()}
    return {"type": "object", "properties": schemas, "required": list(required)}


def described(name, input_schema=None, output_schema=None, **settings):
    return ToolDefinition(
        name=name,
        input_schema=input_schema or {"type": "object"},
        output_schema=output_schema,
        settings=settings,
    )


class Local:
    """Each tool returns its input."""

    def __init__(self, *tools):
        self._tools = tools

    async def list_tools(self):
        return self._tools

    async def execute(self, call, context):
        return ToolResult.success(call.input)

    async def close(self):
        pass


class Remote(RemoteCatalog):
    """Without tools, it is down."""

    execute = Local.execute

    def __init__(self, *tools, **options):
        super().__init__("the server", Discovery(**{"prefix": "crm."} | options))
        self._first = tools

    def change_to(self, *tools):
        self._publish(tools)

    async def _stay_connected(self):
        if self._first:
            self._publish(self._first)
            await asyncio.Event().wait()


def create(options, host):
    return options["executor"]


def config_of(text, directory, *executors):
    tables = [{"kind": f"{__name__}:create", "executor": each} for each in executors]
    return Config(parse(Settings, tomllib.loads(text) | {"executors": tables}), directory)


@asynccontextmanager
async def serving(text, directory, *executors, policy=None):
    async with open_kernel(config_of(text, directory, *executors), policy=policy) as running:
        await running.start()
        api = Api(running.kernel, running.runs, running.views, authenticator=None)
        async with AsyncClient(_transport=InProcessTransport(api)) as client:
            yield client

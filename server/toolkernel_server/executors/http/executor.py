"""The `http` executor: one tool, one request for each attempt."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import httpx2
from pydantic import BeforeValidator

from toolkernel import ErrorKind, ToolCall, ToolResult
from toolkernel_server.config.settings import parse
from toolkernel_server.executors.host import BuiltinTool, Host
from toolkernel_server.executors.http import bodies
from toolkernel_server.executors.http.headers import HeaderTemplates
from toolkernel_server.executors.http.upstream import (
    Request,
    Upstream,
    UpstreamOptions,
    settings_for,
)
from toolkernel_server.executors.http.urls import UrlTemplate
from toolkernel_server.executors.protocol import AttemptContext, ToolDefinition
from toolkernel_server.executors.templates import Schema, schema_for
from toolkernel_server.inputs.decoding import InputError

_WITH_BODY = ("POST", "PUT", "PATCH")

_Method = Annotated[
    Literal["GET", "POST", "PUT", "PATCH", "DELETE"], BeforeValidator(lambda m: str(m).upper())
]


class _Options(UpstreamOptions):
    name: str
    description: str = ""
    method: _Method = "POST"
    url: str
    input_schema: Schema = None


class HttpExecutor:
    def __init__(self, table: Mapping[str, Any], host: Host) -> None:
        options = parse(_Options, table)
        self._method = options.method
        self._url = UrlTemplate(options.url)
        self._headers = HeaderTemplates(options.headers)
        templates = [*self._url.templates, *self._headers.templates]
        self._placed = {name for template in templates for name in template.names}
        input_schema = schema_for(templates, options.input_schema)
        self._upstream = Upstream(self._url.origin, options, host)
        self._tool = BuiltinTool(
            name=options.name,
            description=options.description,
            input_schema=input_schema,
            settings=settings_for(self._method),
            capacity=self._upstream.capacity,
            takes_unlisted=options.input_schema is None,
        )

    async def list_tools(self) -> Sequence[ToolDefinition]:
        return [self._tool]

    async def execute(self, call: ToolCall, context: AttemptContext) -> ToolResult:
        try:
            request = self._request(call.input, context.secrets)
        except InputError as error:
            return ToolResult.failure(str(error), kind=ErrorKind.VALIDATION_ERROR)
        return await self._upstream.send(request, call, context)

    async def reach(self) -> str | None:
        return await self._upstream.reach()

    async def close(self) -> None:
        await self._upstream.client.aclose()

    def _request(self, arguments: Mapping[str, Any], secrets: Mapping[str, str]) -> Request:
        rest = {name: value for name, value in arguments.items() if name not in self._placed}
        headers = self._headers.fill(arguments, secrets)
        if self._method not in _WITH_BODY:
            return Request(self._method, self._url.fill(arguments, rest), headers, None)
        body = bodies.encode(rest, httpx2.Headers(headers).get("content-type", bodies.JSON))
        return Request(self._method, self._url.fill(arguments, {}), headers, body)

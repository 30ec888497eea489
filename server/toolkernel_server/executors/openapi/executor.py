"""The `openapi` executor: one tool for each operation of an API's description."""

import asyncio
import logging
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import httpx2
import msgspec
from pydantic import Field

from toolkernel import ErrorKind, ToolCall, ToolResult
from toolkernel._shared.text import utf8_size
from toolkernel_server.config.files import reading
from toolkernel_server.config.secrets import credential
from toolkernel_server.config.settings import parse
from toolkernel_server.errors import ConfigError
from toolkernel_server.executors.discovery import Listing, Selection
from toolkernel_server.executors.host import BuiltinTool, Host
from toolkernel_server.executors.http.client import check_url, make_client
from toolkernel_server.executors.http.headers import SECRET, HeadersWithoutArguments, with_secrets
from toolkernel_server.executors.http.upstream import (
    Upstream,
    UpstreamOptions,
    origin_of,
    settings_for,
)
from toolkernel_server.executors.openapi import requests, swagger
from toolkernel_server.executors.openapi.credentials import Credentials
from toolkernel_server.executors.openapi.document import Document, Node, UnservableError
from toolkernel_server.executors.openapi.operations import PLACEHOLDER, Operation, OperationReader
from toolkernel_server.executors.protocol import AttemptContext, ToolDefinition
from toolkernel_server.inputs.decoding import InputError
from toolkernel_server.inputs.dialects import modernized
from toolkernel_server.inputs.schemas import InputSchema, SchemaError
from toolkernel_server.units import MIB

_log = logging.getLogger("toolkernel")

_METHODS = ("get", "put", "post", "delete", "options", "head", "patch")
_FETCH_TIMEOUT = 30.0
_MAX_SPEC_BYTES = 64 * MIB
_MAX_TOOL_BYTES = MIB
# A description is read without being validated first, so a part of the wrong type raises these.
_MALFORMED = (AttributeError, KeyError, IndexError, TypeError, RecursionError)


class _Options(UpstreamOptions, Selection):
    spec: str
    base_url: str | None = None
    headers: HeadersWithoutArguments = Field(default_factory=dict)
    fixed: dict[str, str | int | float | bool] = Field(default_factory=dict)


class _Served(NamedTuple):
    operation: Operation
    base_url: str


class OpenApiExecutor:
    def __init__(self, table: Mapping[str, Any], host: Host) -> None:
        self._options = options = parse(_Options, table)
        self._is_remote = bool(re.match(r"https?://", options.spec))
        if self._is_remote and not options.base_url:
            raise ConfigError("a spec from a URL needs base_url, or it could choose the host")
        if options.base_url:
            _check_base(options.base_url, "base_url")
        self.listing = Listing(options, None, self._is_remote)
        self._host = host
        self._label = options.spec.partition("?")[0].rpartition("/")[2]
        self._served: dict[str, _Served] = {}
        self._upstream: Upstream | None = None

    async def list_tools(self) -> Sequence[ToolDefinition]:
        if not self._upstream:
            document = await self._read_spec()
            base_url = self._options.base_url or _base_of(document)
            self._upstream = Upstream(check_url(base_url), self._options, self._host)
            await asyncio.to_thread(self._read_operations, document, base_url.rstrip("/"))
        return [
            BuiltinTool(
                name=name,
                description=operation.description,
                input_schema=operation.input_schema,
                settings=settings_for(operation.method),
                capacity=self._upstream.capacity,
            )
            for name, (operation, _) in self._served.items()
        ]

    async def execute(self, call: ToolCall, context: AttemptContext) -> ToolResult:
        assert self._upstream, "only a tool that was listed is called"
        options, secrets = self._options, context.secrets
        fixed = requests.FixedValues(options.fixed, secrets)
        try:
            request = requests.build(*self._served[call.tool_name], call.input, fixed)
            headers = {name: with_secrets(text, secrets) for name, text in options.headers.items()}
        except InputError as error:
            return ToolResult.failure(str(error), kind=ErrorKind.VALIDATION_ERROR)
        request = request._replace(headers={**request.headers, **headers})
        return await self._upstream.send(request, call, context)

    async def reach(self) -> str | None:
        return await self._upstream.reach() if self._upstream else None

    async def close(self) -> None:
        if self._upstream:
            await self._upstream.client.aclose()

    async def _read_spec(self) -> Document:
        if not self._is_remote:
            with reading(self._host.base_dir / self._options.spec) as text:
                return await asyncio.to_thread(Document, text)
        try:
            async with asyncio.timeout(_FETCH_TIMEOUT):
                response = await self._fetch(check_url(self._options.spec))
            if not response.is_success:
                raise ConfigError(f"its server answers {response.status_code}")
            return await asyncio.to_thread(Document, response.content.decode("utf-8-sig"))
        except (httpx2.HTTPError, TimeoutError, UnicodeError, ConfigError) as error:
            raise ConfigError(
                f"cannot use the spec {self._label}: {error or 'no answer'}"
            ) from None

    async def _fetch(self, url: httpx2.URL) -> httpx2.Response:
        """The API's own origin is sent the headers that need no call. No other is sent any."""
        options = self._options
        is_the_api = origin_of(url) == origin_of(check_url(options.base_url or ""))
        headers = {k: v for k, v in options.headers.items() if is_the_api and not SECRET.search(v)}
        ca_file = self._host.base_dir / options.ca_file if options.ca_file else None
        async with make_client(url, headers, ca_file, _MAX_SPEC_BYTES) as client:
            return await client.get(url, follow_redirects=not headers)

    def _read_operations(self, document: Document, base_url: str) -> None:
        options = self._options
        headers = [*options.headers, *(["authorization"] if options.oauth else [])]
        key_names = {name.lower() for name in Credentials(document).key_names}
        for name, value in [*options.fixed.items(), *options.headers.items()]:
            if name.lower() in key_names:
                self._host.keyring.add(credential(str(value)))
        reader = OperationReader(document, options.fixed, headers)
        names = []
        for method, path, item in self._operations_of(document):
            names.append(name := self._name_of(method, path, item[method]))
            if not options.lets_through(name):
                continue
            try:
                operation = reader.read(method, path, item, item[method])
                self._check(options.prefix + name, operation)
                own_base = base_url if options.base_url else _own_base(item, method, base_url)
                self._served[options.prefix + name] = _Served(operation, own_base)
            except (UnservableError, SchemaError, ConfigError, *_MALFORMED) as error:
                why = f"it is malformed ({error!r})" if isinstance(error, _MALFORMED) else error
                _log.warning("%s: %s is left out: %s", self._label, name, why)
        self.listing = self.listing._replace(names=names, unused_fixed=self._unused_fixed())
        self._warn_of_gaps()

    def _operations_of(self, document: Document) -> Iterator[tuple[str, str, Node]]:
        for path, listed in document.root["paths"].items():
            try:
                item = {} if path.startswith("x-") else document.resolved(listed) or {}
                methods = [method for method in _METHODS if isinstance(item.get(method), dict)]
            except (UnservableError, *_MALFORMED) as error:
                _log.warning("%s: the path %s is left out: %s", self._label, path, error)
            else:
                yield from ((method, path, item) for method in methods)

    def _name_of(self, method: str, path: str, operation: Node) -> str:
        """An operationId that is missing or taken gives way to the method and the path."""
        name = str(operation.get("operationId") or "").strip()
        if name and self._options.prefix + name not in self._served:
            return name
        return "_".join([method, *re.findall(r"[A-Za-z0-9]+", path)])

    def _check(self, name: str, operation: Operation) -> None:
        """The catalog would refuse the whole config for any of these."""
        if name in self._served:
            raise UnservableError("another operation has its name")
        if not name.isprintable() or utf8_size(name) > self._host.limits.max_id_bytes:
            raise UnservableError("its name is too long, or is not printable")
        if (
            len(msgspec.json.encode([operation.description, operation.input_schema]))
            > _MAX_TOOL_BYTES
        ):
            raise UnservableError(f"its schema is over {_MAX_TOOL_BYTES:,} bytes")
        InputSchema(modernized(operation.input_schema))

    def _warn_of_gaps(self) -> None:
        operations = [each.operation for each in self._served.values()]
        if not operations:
            _log.warning("%s offers no tool that include and exclude let through", self._label)
        for name, count in Counter(name for each in operations for name in each.unfilled).items():
            message = "%s: the model may not set the credential %r, which %d operations take; "
            _log.warning(f"{message}give it under `fixed`", self._label, name, count)

    def _unused_fixed(self) -> list[str]:
        operations = [each.operation for each in self._served.values()]
        used = {p.name for each in operations for p in each.parameters}
        used.update(name for each in operations if each.body for name in each.body.fixed)
        return sorted(self._options.fixed.keys() - used)


def _base_of(document: Document) -> str:
    try:
        servers = (
            swagger.servers(document.root) if document.is_swagger else document.root["servers"]
        )
        return _check_base(_url_of(servers[0]), "its first server")
    except (ConfigError, *_MALFORMED):
        raise ConfigError("the spec does not name its server in full, so set base_url") from None


def _own_base(item: Node, method: str, base_url: str) -> str:
    """An operation may have another base path. Another host would be sent our credentials."""
    if not (servers := item[method].get("servers") or item.get("servers")):
        return base_url
    own = httpx2.URL(base_url).join(_url_of(servers[0]))
    if origin_of(own) != origin_of(httpx2.URL(base_url)):
        raise UnservableError(
            f"it is on another server, {own.host}; give it an executor of its own"
        )
    return str(own).rstrip("/")


def _url_of(server: Node) -> str:
    variables = server.get("variables", {})
    return PLACEHOLDER.sub(lambda name: str(variables[name[1]]["default"]), server["url"])


def _check_base(url: str, key: str) -> str:
    if not re.fullmatch(r"https?://[^/?#{}\s]+[^?#{}\s]*", url):
        raise ConfigError(f"{key} must be http:// or https://, a host and perhaps a path")
    return url

"""One HTTP server that tools call. The `http` and `openapi` executors only build the requests."""

import asyncio
import logging
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import httpx2
from pydantic import Field

from toolkernel import ErrorKind, ToolCall, ToolResult
from toolkernel_server.config.settings import Count, Section, resolve_settings
from toolkernel_server.executors.host import Capacity, Host
from toolkernel_server.executors.http.bodies import Body
from toolkernel_server.executors.http.client import (
    Delivery,
    TooLargeError,
    delivery,
    make_client,
    trust,
)
from toolkernel_server.executors.http.oauth import ClientCredentials, OAuth, TokenError
from toolkernel_server.executors.http.responses import (
    READING_METHODS,
    Sent,
    answered,
    leaves_in_doubt,
    result_of,
)
from toolkernel_server.executors.protocol import AttemptContext
from toolkernel_server.executors.templates import Headers

_log = logging.getLogger("toolkernel")

_MAX_REDIRECTS = 5
# After a 301 or a 302, clients send a GET, whose success would pass for that of a write.
_REDIRECTS_OF_A_WRITE = (303, 307, 308)
_REACH_TIMEOUT = 10.0
_UNREACHED = ToolResult.failure("The tool's server cannot be reached.", kind=ErrorKind.UNAVAILABLE)


class UpstreamOptions(Section):
    headers: Headers = Field(default_factory=dict)
    oauth: OAuth | None = None
    follow_redirects: bool = False
    ca_file: str | None = None
    max_connections: Count = 64


class Request(NamedTuple):
    method: str
    url: httpx2.URL
    headers: Mapping[str, str]
    body: Body | None


class Upstream:
    def __init__(self, origin: httpx2.URL, options: UpstreamOptions, host: Host) -> None:
        self.capacity = Capacity(options.max_connections)
        self._origin = origin
        self._overrides = host.overrides
        self._follows_redirects = options.follow_redirects
        self._ca_file = host.base_dir / options.ca_file if options.ca_file else None
        self._oauth = ClientCredentials.of(
            options.oauth, self._ca_file, options.headers, host.keyring
        )
        self._idempotent: dict[str, bool] = {}
        self.client = make_client(
            origin, {}, self._ca_file, host.limits.max_output_bytes, self._oauth
        )

    async def send(self, wanted: Request, call: ToolCall, context: AttemptContext) -> ToolResult:
        headers = httpx2.Headers({"Idempotency-Key": context.idempotency_key})
        headers.update(context.trace_headers)
        headers.update(wanted.headers)
        headers.update({"Content-Type": wanted.body.content_type} if wanted.body else {})
        content = wanted.body.data if wanted.body else None
        request = self.client.build_request(
            wanted.method, wanted.url, headers=headers, content=content
        )
        delivery.set(noted := Delivery())
        try:
            with context.attempt.interruptible():
                response = await self._send(request)
        except httpx2.RequestError as error:
            _log.warning("%s: %s: %s", call.tool_name, type(error).__name__, error)
            return _failure(error, wanted.method, noted)
        except asyncio.CancelledError:
            if noted.may_have_arrived or not context.canceller.cancelled:
                raise
            return _UNREACHED
        sent = Sent(
            is_idempotent=self._is_idempotent(call.tool_name),
            was_redirected=response.request is not request,
            is_in_doubt=leaves_in_doubt(wanted.method, noted),
            attempt=call.attempt,
        )
        job = partial(result_of, response, context, sent)
        return await context.attempt.convert_output(len(response.content), job)

    async def reach(self) -> str | None:
        origin = self._origin
        port = origin.port or (443 if origin.scheme == "https" else 80)
        try:
            async with asyncio.timeout(_REACH_TIMEOUT):
                tls = trust(self._ca_file) if origin.scheme == "https" else None
                _, connection = await asyncio.open_connection(origin.host, port, ssl=tls)
            connection.close()
            if self._oauth:
                await self._oauth.token()
        except OSError as error:
            return f"cannot connect to {origin.host}:{port}: {error.strerror or 'no answer'}"
        except TokenError as error:
            return str(error)
        return None

    def _is_idempotent(self, tool_name: str) -> bool:
        if tool_name not in self._idempotent:
            self._idempotent[tool_name] = resolve_settings(
                tool_name, {}, self._overrides
            ).idempotent
        return self._idempotent[tool_name]

    async def _send(self, request: httpx2.Request) -> httpx2.Response:
        response = await self.client.send(request)
        for _ in range(_MAX_REDIRECTS if self._follows_redirects else 0):
            # A redirect to another origin is not followed: that origin would get our headers, and
            # an argument could choose it.
            onward = response.next_request
            if onward is None or origin_of(onward.url) != origin_of(request.url):
                break
            is_write = response.request.method not in READING_METHODS
            if is_write and response.status_code not in _REDIRECTS_OF_A_WRITE:
                break
            response = await self.client.send(onward)
        return response


def settings_for(method: str) -> Mapping[str, str]:
    """Return a tool's own settings. Some servers do act on a GET, so none is `read_only`."""
    return {"repeats": "run"} if method in READING_METHODS else {}


def origin_of(url: httpx2.URL) -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port


def _failure(error: httpx2.RequestError, method: str, noted: Delivery) -> ToolResult:
    if not noted.may_have_arrived:
        return _UNREACHED
    if not isinstance(error, TooLargeError | httpx2.DecodingError):
        why = "The connection broke before the answer."
        return ToolResult.failure(why, kind=ErrorKind.WORKER_LOST)
    why = f"The output cannot be used: {error}."
    if httpx2.codes.is_success(noted.status):
        return ToolResult.failure(why, kind=ErrorKind.OUTPUT_ERROR)
    kind = ErrorKind.WORKER_LOST if leaves_in_doubt(method, noted) else ErrorKind.EXECUTION_ERROR
    return ToolResult.failure(f"{answered(noted.status)} {why}", kind=kind)

"""The AG-UI endpoint: the Python adapter, on clients that carry the request's credentials.

Whatever can be known before a run starts is refused with an HTTP status, and reserves nothing.
Later failures travel in the stream, as RUN_ERROR. The adapter never cancels a call because its
caller went away, so neither a hang-up nor this server's shutdown does.
"""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from functools import partial
from typing import TypeVar
from urllib.parse import unquote

import msgspec
from ag_ui import core

from toolkernel import AsyncClient, RefusedError, UnavailableError
from toolkernel.agui import Adapter, parse_input
from toolkernel_server.api.dispatch import Api
from toolkernel_server.concurrency.pacing import QUICK_BYTES
from toolkernel_server.config.settings import Limits
from toolkernel_server.errors import invalid
from toolkernel_server.transports.http.errors import HttpError, failure_of
from toolkernel_server.transports.http.exchange import JSON, Exchange
from toolkernel_server.transports.http.sse import EventStream
from toolkernel_server.transports.in_process import InProcessTransport

_T = TypeVar("_T")

_APPROVER_HEADER = "toolkernel-approver-authorization"
_ACTOR_HEADER = "toolkernel-actor"

# The adapter stores a run under names such as `ag-ui/outcome/RUN_ID`, which count as ids.
_RUN_ID_PREFIX_BYTES = len("ag-ui/outcome/")


class _RunRef(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    thread_id: str
    run_id: str


class AguiEndpoint:
    def __init__(self, api: Api, limits: Limits) -> None:
        self._api = api
        self._max_id_bytes = limits.max_id_bytes

    async def run(self, exchange: Exchange) -> None:
        events, stream = await self._accept(exchange), EventStream(exchange)
        async with exchange.while_connected():
            with stream:
                try:
                    async for event in events:
                        await _send(stream, event)
                except Exception as error:
                    status = failure_of(error).status
                    await _send(
                        stream, core.RunErrorEvent(message=status.message, code=status.code)
                    )
        await stream.end()

    async def cancel(self, exchange: Exchange) -> None:
        scope = await self._authorize(exchange, "Cancel")
        try:
            run = msgspec.json.decode(await exchange.read_body(scope), type=_RunRef)
        except ValueError as error:
            raise invalid(f"the request must hold a threadId and a runId: {error}") from None
        self._check_ids(run.thread_id, run.run_id)
        kernel = self._client(exchange.headers, exchange.certificate_names)
        await Adapter(kernel).cancel(run.thread_id, run.run_id)
        await exchange.respond_json({})

    async def _accept(self, exchange: Exchange) -> AsyncIterator[core.BaseEvent]:
        """Check the request, and return its run's events. The run starts at the first read."""
        scope = await self._authorize(exchange, "ExecuteBatch")
        body = await exchange.read_document(scope)
        run_step = partial(self._run_step, scope, len(body))
        try:
            input = await run_step(partial(parse_input, body))
        except ValueError as error:
            raise invalid(str(error)) from None
        self._check_ids(input.thread_id, input.run_id)
        approver, actor = None, ""
        if input.resume:
            approver, actor = await self._approver(exchange, scope), self._actor(exchange)
        if not self._api.is_serving:
            raise UnavailableError("the server is shutting down, or cannot write to its store")
        kernel = self._client(exchange.headers, exchange.certificate_names, exchange.release_memory)
        return Adapter(kernel, approver=approver, _run_long_step=run_step).run(input, actor=actor)

    async def _run_step(self, scope: str, size: int, step: Callable[[], _T]) -> _T:
        """pydantic holds the GIL, so on threads one run's step would follow another's at once."""
        if size > QUICK_BYTES:
            await self._api.pacer.wait_for_slice(scope)
        return step()

    async def _authorize(self, exchange: Exchange, operation: str) -> str:
        """Return the scope of a caller who may use this operation."""
        exchange.require_media_type([JSON])
        names = exchange.certificate_names
        return (await self._api.authorize(operation, exchange.headers, names)).scope

    async def _approver(self, exchange: Exchange, scope: str) -> AsyncClient:
        """Only its own header counts, never the request's other credential or its certificate."""
        if not (authorization := exchange.headers.get(_APPROVER_HEADER)):
            message = f"a resume needs a credential with the role approve, in {_APPROVER_HEADER}"
            raise HttpError("UNAUTHENTICATED", message)
        headers = {"authorization": authorization}
        try:
            approving = await self._api.authorize("Decide", headers)
        except RefusedError as error:
            message = f"{_APPROVER_HEADER} is refused: {error}"
            raise RefusedError(error.code, message, error.retry_delay) from None
        if approving.scope != scope:
            message = f"{_APPROVER_HEADER} is of another scope than the request's own credential"
            raise HttpError("PERMISSION_DENIED", message)
        return self._client(headers)

    def _actor(self, exchange: Exchange) -> str:
        try:
            actor = unquote(
                exchange.headers.get(_ACTOR_HEADER, "").encode("ascii"), errors="strict"
            )
        except UnicodeError:
            raise invalid(f"{_ACTOR_HEADER} must be percent-encoded UTF-8") from None
        if actor:
            _check_id(_ACTOR_HEADER, actor, self._max_id_bytes)
        return actor

    def _check_ids(self, thread_id: str, run_id: str) -> None:
        _check_id("threadId", thread_id, self._max_id_bytes)
        _check_id("runId", run_id, self._max_id_bytes - _RUN_ID_PREFIX_BYTES)

    def _client(
        self,
        headers: Mapping[str, str],
        certificate_names: Sequence[str] = (),
        on_recorded: Callable[[], None] | None = None,
    ) -> AsyncClient:
        """It does not wait out an outage, since the remote caller may have another replica."""
        transport = InProcessTransport(self._api, headers, certificate_names, on_recorded)
        return AsyncClient(reconnect_timeout=0, _transport=transport)


def _check_id(name: str, value: str, max_bytes: int) -> None:
    if not 0 < len(value.encode()) <= max_bytes or "\0" in value:
        raise invalid(f"{name} must have 1 to {max_bytes} bytes, and no NUL character")


async def _send(stream: EventStream, event: core.BaseEvent) -> None:
    await stream.send(event.model_dump_json(by_alias=True).encode())

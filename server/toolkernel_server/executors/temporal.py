"""The `temporal` executor: a tool is a standalone activity on a task queue."""

import asyncio
import json
import logging
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from temporalio import common, exceptions
from temporalio.api.common.v1 import Payload
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import ActivityFailureError, ActivityHandle, Client
from temporalio.service import RPCError, RPCStatusCode, TLSConfig

from toolkernel import ErrorKind, Tls, ToolCall, ToolResult
from toolkernel._shared.exact_json import read_float
from toolkernel._shared.tls import read_pem
from toolkernel_server.calls.residence import Residence
from toolkernel_server.config.settings import PositiveSeconds, Section, parse, resolve_settings
from toolkernel_server.errors import ConfigError
from toolkernel_server.executors.host import (
    BuiltinTool,
    ForeignError,
    Host,
)
from toolkernel_server.executors.protocol import AttemptContext, ToolDefinition
from toolkernel_server.executors.templates import Schema
from toolkernel_server.executors.tls import TlsOption

_log = logging.getLogger("toolkernel")

_CHECK_TIMEOUT = timedelta(seconds=5)
_TRY_AGAIN_AFTER = 0.5
_JSON = b"json/plain"
# The remote deadline is this much later, so that the kernel's own timer ends an attempt.
_DEADLINE_SLACK = 0.1
# A namespace remembers an id for at least this long. After that, "not found" proves nothing.
_SHORTEST_RETENTION = timedelta(hours=1)
_REFUSALS = (
    RPCStatusCode.INVALID_ARGUMENT,
    RPCStatusCode.NOT_FOUND,
    RPCStatusCode.PERMISSION_DENIED,
    RPCStatusCode.UNAUTHENTICATED,
    RPCStatusCode.UNIMPLEMENTED,
)
_UNAVAILABLE = ToolResult.failure(
    "The tool's Temporal service cannot be reached.", kind=ErrorKind.UNAVAILABLE
)
_TOO_LARGE = re.compile(r"exceeds? [\w ]*(limit|maximum)|larger than max|TMPRL1103", re.I)
_INPUT_TOO_LARGE = ToolResult.failure(
    "The input is past Temporal's limit on a payload, which is 2 MiB by default.",
    kind=ErrorKind.VALIDATION_ERROR,
)
_OUTPUT_TOO_LARGE = ToolResult.failure(
    "The output is past Temporal's limit on a payload, which is 2 MiB by default.",
    kind=ErrorKind.OUTPUT_ERROR,
)
_LOST = ToolResult.failure("The tool's worker gave no result.", kind=ErrorKind.WORKER_LOST)


class _Options(Section):
    name: str
    task_queue: str
    activity: str | None = None
    description: str = ""
    input_schema: Schema = None
    target: str = "127.0.0.1:7233"
    namespace: str = "default"
    api_key: str | None = None
    tls: TlsOption = None
    heartbeat_timeout: PositiveSeconds | None = None


class TemporalExecutor:
    def __init__(self, table: Mapping[str, Any], host: Host) -> None:
        self._options = options = parse(_Options, table)
        self._idempotent = resolve_settings(options.name, {}, host.overrides).idempotent
        self._client: Client | None = None
        # Without the key, the SDK uses TLS if there is an API key.
        self._tls: TLSConfig | bool | None = False if "tls" in table else None
        if options.tls:
            self._tls = _tls_config(options.tls.relative_to(host.base_dir))

    async def list_tools(self) -> Sequence[ToolDefinition]:
        options = self._options
        schema = options.input_schema or {"type": "object"}
        return [
            BuiltinTool(
                name=options.name,
                description=options.description,
                input_schema=schema,
                residence=Residence.DURABLE,
            )
        ]

    async def reach(self) -> str | None:
        if fault := await self._check_health():
            return fault
        request = DescribeNamespaceRequest(namespace=self._options.namespace)
        try:
            service = (await self._connected()).workflow_service
            await service.describe_namespace(request, timeout=_CHECK_TIMEOUT)
        except RPCError as error:  # A key that may not describe a namespace may still use it.
            if error.status is RPCStatusCode.NOT_FOUND:
                return f"Temporal at {self._options.target} has no namespace {request.namespace!r}"
        return None

    async def _check_health(self) -> str | None:
        try:
            async with asyncio.timeout(_CHECK_TIMEOUT.seconds):
                await (await self._connected()).service_client.check_health()
        except (RuntimeError, RPCError, TimeoutError) as error:
            return f"Temporal at {self._options.target}: {str(error)[:300] or 'no answer'}"
        return None

    async def execute(self, call: ToolCall, context: AttemptContext) -> ToolResult:
        may_exist = context.attempt.is_reattaching
        if not may_exist:  # Once a start has been sent, a failure no longer means "never received".
            with context.attempt.timeout_paused():
                if fault := await self._check_health():
                    _log.warning("%s", fault)
            if fault or context.canceller.cancelled:
                return _UNAVAILABLE
        while True:  # The id makes it safe to ask again.
            try:
                return await self._run_to_its_end(call, context, may_exist)
            except (RPCError, RuntimeError) as error:
                _log.warning("%s: Temporal says: %s", call.tool_name, error)
                if _TOO_LARGE.search(str(error)):
                    return _INPUT_TOO_LARGE
                if isinstance(error, RPCError) and error.status in _REFUSALS:
                    return _LOST if may_exist else _UNAVAILABLE
            may_exist = True
            await asyncio.sleep(_TRY_AGAIN_AFTER)

    async def close(self) -> None:
        """The SDK's client has nothing to close."""

    async def _connected(self) -> Client:
        options = self._options
        self._client = self._client or await Client.connect(
            options.target, namespace=options.namespace, api_key=options.api_key, tls=self._tls
        )
        return self._client

    async def _run_to_its_end(
        self, call: ToolCall, context: AttemptContext, may_exist: bool
    ) -> ToolResult:
        # The id includes the call's time, because a key can be used again once it is pruned, or in
        # another store.
        id = (
            f"toolkernel-{context.idempotency_key}-{call.created_at:%Y%m%dT%H%M%S%f}-{call.attempt}"
        )
        client = await self._connected()
        age = datetime.now(UTC) - (call.started_at or datetime.now(UTC))
        if not (may_exist and (context.canceller.cancelled or age > _SHORTEST_RETENTION)):
            with suppress(exceptions.ActivityAlreadyStartedError):
                await self._start(client, id, call, context)
        activity = client.get_activity_handle(id, result_type=common.RawValue)
        # Only the canceller cancels the activity. If this server stops, the next one attaches.
        cancelling = asyncio.create_task(_cancel_when_asked(activity, context))
        try:
            return ToolResult.success(_output_in(await activity.result(), client))
        except ActivityFailureError as error:
            return self._failure(error.cause)
        except RPCError as error:
            if error.status in _REFUSALS:
                return _LOST
            raise
        finally:
            cancelling.cancel()

    async def _start(
        self, client: Client, id: str, call: ToolCall, context: AttemptContext
    ) -> None:
        options = self._options
        seconds = max(context.attempt.time_left, 0) + _DEADLINE_SLACK
        heartbeat = options.heartbeat_timeout
        await client.start_activity(
            options.activity or options.name,
            common.RawValue(Payload(metadata={"encoding": _JSON}, data=call.input_json.encode())),
            id=id,
            task_queue=options.task_queue,
            schedule_to_close_timeout=timedelta(seconds=seconds),
            heartbeat_timeout=timedelta(seconds=heartbeat) if heartbeat else None,
            id_reuse_policy=common.ActivityIDReusePolicy.REJECT_DUPLICATE,
            retry_policy=common.RetryPolicy(maximum_attempts=1),  # The kernel does the retrying.
        )

    def _failure(self, cause: BaseException | None) -> ToolResult:
        if _is_about_the_size_of_the_output(cause):
            return _OUTPUT_TOO_LARGE
        if isinstance(cause, exceptions.ApplicationError):
            if not _was_meant(cause):
                trace = cause.failure.stack_trace if cause.failure else ""
                raise ForeignError(cause.type or "", cause.message, f"{trace}\n{cause}")
            # Temporal marks any error as retryable by default, which does not prove that a repeat
            # is safe.
            delay = cause.next_retry_delay
            retryable = not cause.non_retryable and (self._idempotent or delay is not None)
            seconds = delay.total_seconds() if delay else 0
            return ToolResult.failure(cause.message, retryable=retryable, retry_after=seconds)
        if (
            isinstance(cause, exceptions.TimeoutError)
            and cause.type is not exceptions.TimeoutType.HEARTBEAT
        ):
            return ToolResult.failure("The tool ran past its timeout.", kind=ErrorKind.TIMEOUT)
        _log.warning("%s: the activity ended with %r", self._options.name, cause)
        return _LOST


def _output_in(result: common.RawValue | None, client: Client) -> object:
    """The SDK's own converter would round a long number."""
    if result is None:
        return None
    if result.payload.metadata.get("encoding") == _JSON:
        with suppress(ValueError):  # A number past a double's range fails as infinity, below.
            return json.loads(result.payload.data, parse_float=read_float)
    return client.data_converter.payload_converter.from_payload(result.payload)


def _was_meant(error: exceptions.ApplicationError) -> bool:
    """Temporal's SDKs wrap any exception in this class, and set only its `type`."""
    return bool(not error.type or error.non_retryable or error.next_retry_delay or error.details)


def _is_about_the_size_of_the_output(cause: BaseException | None) -> bool:
    if isinstance(cause, exceptions.ApplicationError):
        return cause.type == "PayloadsTooLarge"
    return isinstance(cause, exceptions.ServerError) and bool(_TOO_LARGE.search(cause.message))


def _tls_config(tls: Tls) -> TLSConfig:
    try:
        files = (tls.ca_file, tls.cert_file, tls.key_file)
        ca, cert, key = (read_pem(file) if file else None for file in files)
    except OSError as error:
        raise ConfigError(f"tls: {error}") from None
    return TLSConfig(
        server_root_ca_cert=ca, domain=tls.server_name, client_cert=cert, client_private_key=key
    )


async def _cancel_when_asked(activity: ActivityHandle[Any], context: AttemptContext) -> None:
    await context.canceller.wait_async()
    with suppress(RPCError):  # If the cancel fails, the activity's own timeout ends it.
        await asyncio.shield(
            activity.cancel(reason=context.canceller.reason, rpc_timeout=_CHECK_TIMEOUT)
        )

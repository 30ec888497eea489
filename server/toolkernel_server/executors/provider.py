"""The `grpc` executor: calls a ToolProviderService."""

import asyncio
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Annotated, Any

import grpc
import msgspec
from google.protobuf.message import DecodeError
from msgspec.structs import replace
from pydantic import Field

from toolkernel import Effect, ErrorKind, RefusedError, ToolCall, ToolResult
from toolkernel._shared import wire
from toolkernel._shared.endpoint import Endpoint
from toolkernel.v1 import call_pb2
from toolkernel.v1 import provider_pb2 as pb
from toolkernel.v1.provider_pb2_grpc import ToolProviderServiceStub
from toolkernel_server.config.settings import parse
from toolkernel_server.errors import ConfigError
from toolkernel_server.executors.content import Parts
from toolkernel_server.executors.discovery import Discovery, RemoteCatalog
from toolkernel_server.executors.host import (
    ForeignError,
    Host,
)
from toolkernel_server.executors.json_outputs import decode_output, result_with
from toolkernel_server.executors.protocol import AttemptContext, ToolDefinition
from toolkernel_server.executors.templates import Headers
from toolkernel_server.executors.tls import TlsOption
from toolkernel_server.parsing.messages import StepwiseParser, is_quick_to_parse

_State, _Code = grpc.ChannelConnectivity, grpc.StatusCode

# The remote deadline is this much later, so that the kernel's own timer ends an attempt.
_DEADLINE_SLACK = 0.1
_MAX_FIELDS = 100_000
_CALL_TOOL = "/toolkernel.v1.ToolProviderService/CallTool"
_OUTCOME_UNKNOWN = (_Code.OK, _Code.UNAVAILABLE, _Code.CANCELLED, _Code.INTERNAL, _Code.DATA_LOSS)
# gRPC gives a result that it drops the same code as a provider gives a call that it turns away.
_RESULT_TOO_LARGE = re.compile(r"CLIENT: Received message larger|sen[dt] message larger", re.I)
_KIND_OF_OUTCOME = {
    call_pb2.OUTCOME_UNKNOWN: ErrorKind.WORKER_LOST,
    call_pb2.OUTCOME_TIMEOUT: ErrorKind.TIMEOUT,
    call_pb2.OUTCOME_CANCELLED: ErrorKind.WORKER_LOST,
}
_LOST = ToolResult.failure("The tool's server gave no result.", kind=ErrorKind.WORKER_LOST)


class _Options(Discovery):
    target: Annotated[str, Field(min_length=1)]
    tls: TlsOption = None
    headers: Headers = Field(default_factory=dict)


class ProviderExecutor(RemoteCatalog):
    def __init__(self, table: Mapping[str, Any], host: Host) -> None:
        options = parse(_Options, table)
        super().__init__(f"the provider at {options.target}", options)
        self._channel = _open_channel(options, host)
        self._stub = ToolProviderServiceStub(self._channel)
        self._call_tool: Any = self._channel.unary_stream(_CALL_TOOL)  # It gives bytes.
        self._limits = host.limits
        self._metadata = tuple((name.lower(), value) for name, value in options.headers.items())

    async def execute(self, call: ToolCall, context: AttemptContext) -> ToolResult:
        # gRPC's UNAVAILABLE does not say whether a request left, so none is sent without a server.
        if not await self._is_ready(context):
            return self._unavailable()
        request = pb.CallToolRequest(
            idempotency_key=context.idempotency_key, secrets=context.secrets
        )
        wire.write_call(request.call, replace(call, tool_name=self._own_name(call)))
        wire.write_context(request.context, context)
        deadline = context.attempt.time_left + _DEADLINE_SLACK
        metadata = (*self._metadata, *context.trace_headers.items())
        steps = self._call_tool(request.SerializeToString(), timeout=deadline, metadata=metadata)
        try:
            with context.attempt.interruptible():
                async for data in steps:
                    step = await context.attempt.convert_output(
                        size := len(data), partial(self._parse, data)
                    )
                    del data
                    if step.HasField("result"):
                        job = partial(_result_of, step.result, context)
                        return await context.attempt.convert_output(size, job)
                    report = step.progress
                    fraction = report.fraction if report.HasField("fraction") else None
                    context.progress(report.message, fraction)
        except grpc.aio.AioRpcError as error:
            return _failure_of(error)
        except (DecodeError, RefusedError) as error:
            return _unreadable(f"The tool's server sent a message that cannot be read: {error}.")
        finally:
            steps.cancel()
        return _LOST

    async def close(self) -> None:
        await super().close()
        await self._channel.close()

    def _parse(self, data: bytes) -> pb.CallToolResponse:
        if is_quick_to_parse(data):
            return pb.CallToolResponse.FromString(data)
        step = pb.CallToolResponse()
        for _ in StepwiseParser(_MAX_FIELDS, self._limits).fill(step, memoryview(data)):
            pass
        return step

    async def _is_ready(self, context: AttemptContext) -> bool:
        state = self._channel.get_state(try_to_connect=True)
        if state in (_State.IDLE, _State.CONNECTING):
            with context.attempt.timeout_paused(), suppress(TimeoutError):
                async with asyncio.timeout(self._discovery.connect_timeout):
                    while state in (_State.IDLE, _State.CONNECTING):
                        if context.canceller.cancelled:
                            break
                        with suppress(TimeoutError):
                            await asyncio.wait_for(self._channel.wait_for_state_change(state), 0.1)
                        state = self._channel.get_state(try_to_connect=True)
        return state is _State.READY and not context.canceller.cancelled

    async def _stay_connected(self) -> None:
        while True:
            try:
                specs = await self._every_page(self._page_of_tools)
            except grpc.aio.AioRpcError as error:
                raise ConnectionError(f"{error.code().name}: {error.details()}") from None
            self._publish([_definition_of(spec) for spec in {s.name: s for s in specs}.values()])
            # A provider that comes back may be a new release, with other tools.
            with suppress(TimeoutError):
                changed = self._channel.wait_for_state_change(_State.READY)
                await asyncio.wait_for(changed, self._discovery.refresh)
            await asyncio.sleep(0.1)

    async def _page_of_tools(
        self, cursor: str | None
    ) -> tuple[list[call_pb2.ToolSpec], str | None]:
        page = await self._stub.ListTools(
            pb.ToolProviderServiceListToolsRequest(page_token=cursor),
            timeout=self._discovery.connect_timeout,
            metadata=self._metadata,
        )
        return list(page.tools), page.next_page_token or None


def _open_channel(options: _Options, host: Host) -> grpc.aio.Channel:
    settings: list[tuple[str, Any]] = [
        ("grpc.lb_policy_name", "round_robin"),
        ("grpc.service_config_disable_resolution", 1),  # DNS could switch on gRPC's own retries.
        ("grpc.max_receive_message_length", host.limits.max_output_bytes + 2**20),
        ("grpc.initial_reconnect_backoff_ms", 100),
        ("grpc.max_reconnect_backoff_ms", 1000),
        ("grpc.enable_http_proxy", 0),
        ("grpc.use_local_subchannel_pool", 1),
    ]
    tls = options.tls.relative_to(host.base_dir) if options.tls else False
    try:
        channel: grpc.aio.Channel = Endpoint(options.target, "", tls).open(grpc.aio, settings)
    except (OSError, ValueError) as error:
        raise ConfigError(f"tls: {error}") from None
    return channel


def _definition_of(spec: call_pb2.ToolSpec) -> ToolDefinition:
    settings: dict[str, Any] = {"idempotent": spec.idempotent, "read_only": spec.read_only}
    if timeout := wire.read_seconds(spec.timeout):
        settings["timeout"] = timeout
    return ToolDefinition(
        name=spec.name,
        description=spec.description,
        input_schema=_schema(spec.input_schema_json or '{"type":"object"}'),
        output_schema=_schema(spec.output_schema_json) if spec.output_schema_json else None,
        settings=settings,
    )


def _schema(text: str) -> Any:
    """Parse a schema. Invalid JSON stays text, and the catalog then refuses only this tool."""
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return text


def _result_of(message: call_pb2.ToolResult, context: AttemptContext) -> ToolResult:
    parts = Parts(context)
    for media in message.media:
        parts.add_bytes(media.data, media.artifact.media_type, media.artifact.name)
    try:
        output = decode_output(message.output_json) if message.output_json else None
    except (msgspec.DecodeError, RecursionError) as error:
        why = f"The tool's output is not JSON: {error}."
        return ToolResult.failure(why, kind=ErrorKind.OUTPUT_ERROR)
    if message.HasField("error") or message.outcome > call_pb2.OUTCOME_SUCCESS:
        reported = message.error
        usual = _KIND_OF_OUTCOME.get(message.outcome, ErrorKind.EXECUTION_ERROR)
        failure = partial(
            ToolResult.failure,
            reported.message or "The tool failed.",
            kind=wire.ERROR_KINDS.member.get(reported.kind, usual),
            retryable=reported.retryable,
            retry_after=wire.read_seconds(reported.retry_after),
        )
        result = result_with(output, lambda each: failure(output=each))
    else:
        output = output if message.output_json else message.content or parts.text
        result = result_with(output, ToolResult.success)
    return parts.attach_to(replace(result, content=message.content))


def _unreadable(why: str) -> ToolResult:
    return replace(ToolResult.failure(why, kind=ErrorKind.OUTPUT_ERROR), effect=Effect.POSSIBLE)


def _failure_of(error: grpc.aio.AioRpcError) -> ToolResult:
    code, details = error.code(), error.details() or ""
    if code in _OUTCOME_UNKNOWN:
        return _LOST
    if code is _Code.UNKNOWN:
        raise ForeignError("an exception", details, details)
    why = f"The tool's server answered {code.name}: {details}"
    if code is _Code.RESOURCE_EXHAUSTED and _RESULT_TOO_LARGE.search(details):
        return _unreadable(why)
    kind = ErrorKind.TIMEOUT if code is _Code.DEADLINE_EXCEEDED else ErrorKind.EXECUTION_ERROR
    return ToolResult.failure(why, kind=kind)

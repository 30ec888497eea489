"""Turns a framework's tools and tool calls into the kernel's.

A framework runs a tool call again whenever it resumes or retries, so the call's key must come only
from what the framework has stored: the conversation, the identity of the model's reply, and the id
that the model gave the call. It never comes from a count, which trimming the history would change.

The reply's identity goes into the call's id, and the turn stays 0. A turn has 31 bits, and two
replies that both use "call_0" would share one often enough to replay the wrong result.

Stored conversations outlive releases, so the way in which a key is made must never change.
"""

import hashlib
import json
from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeAlias, TypeVar

from msgspec.structs import replace

from toolkernel._agents.calls import AgentCall
from toolkernel._client.aio import AsyncClient
from toolkernel._client.blocking import Client
from toolkernel._client.call_rpcs import Operations
from toolkernel._client.dialects.endings import unclosed
from toolkernel._client.dialects.rounding import flag_rounded
from toolkernel._shared.calls import ToolCall, ToolSpec
from toolkernel._shared.context import ExecutionContext
from toolkernel._shared.model_schemas import portable_schema
from toolkernel._shared.text import capped

_Run = TypeVar("_Run")

# Each of these is a value, or a function that takes it from the framework's own run context.
ContextOption: TypeAlias = ExecutionContext | Callable[[_Run], ExecutionContext] | None
SecretsOption: TypeAlias = Mapping[str, str] | Callable[[_Run], Mapping[str, str]] | None

# This much of the model's id is kept for people to read. Some providers' ids run to kilobytes.
_READABLE_ID_BYTES = 64


class Bridge(Generic[_Run]):
    """An adapter's clients and options. With a `Client`, its coroutines need `run_blocking`."""

    def __init__(
        self,
        client_type: type[Client | AsyncClient],
        kernel: Client | AsyncClient,
        approver: Client | AsyncClient | None,
        context: ContextOption[_Run],
        secrets: SecretsOption[_Run],
    ) -> None:
        self.kernel = _operations(kernel, client_type, "kernel")
        self._approver = _operations(approver, client_type, "approver") if approver else None
        self._context = context
        self._secrets = secrets

    def context(self, run: _Run, session_id: str = "") -> ExecutionContext:
        """`session_id` is the framework's, and counts unless the application gives its own."""
        given = self._context(run) if callable(self._context) else self._context
        given = given or ExecutionContext()
        return replace(given, session_id=given.session_id or session_id, turn=0)

    def call(
        self,
        run: _Run,
        tool_name: str,
        input: Mapping[str, Any] | str | None,
        *,
        session_id: str = "",
        reply_id: str,
        call_id: str,
        is_cut_short: bool = False,
        metadata: Mapping[str, str] | None = None,
    ) -> AgentCall:
        context = self.context(run, session_id)
        secrets = self._secrets(run) if callable(self._secrets) else self._secrets
        id = kernel_id(reply_id, call_id)
        call = ToolCall.of(
            tool_name, input, id=id, session_id=context.session_id, metadata=metadata
        )
        if not isinstance(input, str):
            call = replace(call, input_json=flag_rounded(call.input_json))
        if is_cut_short:
            call = replace(call, input_json=unclosed(call.input_json))
        return AgentCall(self.kernel, self._approver, call, context, secrets)


def kernel_id(reply_id: str, call_id: str) -> str:
    digest = hashlib.sha256(json.dumps([reply_id, call_id]).encode()).hexdigest()
    readable = capped(call_id.replace("\0", ""), _READABLE_ID_BYTES)
    return f"{readable}.{digest[:24]}"


def parameters(spec: ToolSpec) -> dict[str, Any]:
    """Return the tool's input schema in a form that model providers accept."""
    return portable_schema(spec.input_schema)


def _operations(client: Client | AsyncClient, wanted: type, name: str) -> Operations:
    if not isinstance(client, wanted):
        found = type(client).__name__
        raise TypeError(f"`{name}` must be a toolkernel.{wanted.__name__} here, not {found}")
    return client._operations if isinstance(client, Client) else client

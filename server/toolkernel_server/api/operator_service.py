"""KernelService's operations for operators. `dispatch` has checked the role before each runs."""

import asyncio
from collections.abc import Awaitable, Callable

from toolkernel import (
    Effect,
    Erasure,
    Refusal,
    RefusedError,
    ReloadReport,
    Resolution,
    ToolSwitch,
)
from toolkernel._shared import wire
from toolkernel._shared.text import capped, utf8_size
from toolkernel._shared.value import message_from
from toolkernel.v1 import operator_pb2 as pb
from toolkernel_server.api import requests
from toolkernel_server.api.visibility import shown_to
from toolkernel_server.auth.authentication import Authenticator
from toolkernel_server.calls.callers import Caller
from toolkernel_server.calls.status import found_success
from toolkernel_server.catalog.tools import Tool
from toolkernel_server.errors import ConfigError, invalid
from toolkernel_server.executors.host import Reachable
from toolkernel_server.kernel.kernel import Kernel
from toolkernel_server.redaction.keyring import without_credentials
from toolkernel_server.results.checking import checked
from toolkernel_server.store.switches import EVERY_SCOPE, SwitchKey
from toolkernel_server.units import KIB

Reload = Callable[[str], Awaitable[ReloadReport]]
"""It is given who asks, and raises ConfigError if the server cannot take up its config."""

_HEALTH_TIMEOUT = 5.0
_SCOPES_PER_PAGE = 1000


class OperatorService:
    def __init__(self, kernel: Kernel, authenticator: Authenticator, reload: Reload | None) -> None:
        self._kernel = kernel
        self._authenticator = authenticator
        self._reload = reload
        self._limits = kernel.limits

    async def Resolve(self, caller: Caller, request: pb.ResolveRequest) -> pb.ResolveResponse:
        key = requests.key(caller.scope, request.call)
        record = await self._kernel.actions.resolve(key, self._resolution(caller, request))
        response = pb.ResolveResponse()
        wire.write_call(response.call, (await shown_to(self._kernel.catalog, caller, record)).call)
        return response

    async def DisableTool(
        self, caller: Caller, request: pb.DisableToolRequest
    ) -> pb.DisableToolResponse:
        key = self._switch_key(caller, request)
        if not self._kernel.catalog.may_be_unlisted(key.tool_name):
            self._tool(caller, key.tool_name)
        switch = self._switch(caller, request, disabled=True, reason=capped(request.reason, KIB))
        stored = await self._kernel.actions.switch(key, switch)
        return pb.DisableToolResponse(switch=_switch_message(stored) if stored else None)

    async def EnableTool(
        self, caller: Caller, request: pb.EnableToolRequest
    ) -> pb.EnableToolResponse:
        key = self._switch_key(caller, request)
        if not (switches := await self._kernel.switches.read(key)):
            self._tool(caller, key.tool_name)  # A tool that has left the catalog keeps its switch.
        if not request.all_scopes and any(each.all_scopes and each.disabled for each in switches):
            message = (
                f"{key.tool_name!r} is disabled for every scope, so it must be enabled for all"
            )
            raise RefusedError(Refusal.FAILED_PRECONDITION, message)
        switch = self._switch(caller, request, disabled=False)
        stored = await self._kernel.actions.switch(key, switch)
        return pb.EnableToolResponse(switch=_switch_message(stored) if stored else None)

    async def GetTool(self, caller: Caller, request: pb.GetToolRequest) -> pb.GetToolResponse:
        tool = self._tool(caller, request.tool_name)
        switches = await self._kernel.switches.read(SwitchKey(tool.spec.name, caller.scope))
        fault = await _fault_of(tool)
        if fault and not self._runs_the_server(caller):
            fault = "it cannot be reached; a credential with all_scopes is told why"
        settings = tool.settings.model_copy(update={"timeout": tool.spec.timeout})
        response = pb.GetToolResponse(
            settings_json=settings.model_dump_json(),
            disabled=any(switch.disabled for switch in switches),
            switches=map(_switch_message, switches),
            executor_kind=tool.source.kind,
            executor_fault=capped(fault or "", KIB),
        )
        wire.write_spec(response.spec, tool.spec)
        return response

    async def DeleteSession(
        self, caller: Caller, request: pb.DeleteSessionRequest
    ) -> pb.DeleteSessionResponse:
        if not request.session_id:
            raise invalid("session_id is required")
        erasure = Erasure(
            erased_by=requests.who(caller, request.actor), erased_at=self._kernel.world.now()
        )
        deleted = await self._kernel.actions.erase(caller.scope, request.session_id, erasure)
        return message_from(deleted, pb.DeleteSessionResponse)

    async def ListScopes(
        self, caller: Caller, request: pb.ListScopesRequest
    ) -> pb.ListScopesResponse:
        _require(self._runs_the_server(caller), "listing the scopes")
        known = {*await self._kernel.scopes(), *self._authenticator.scopes}
        rest = sorted(scope for scope in known if scope > request.page_token)
        token = rest[_SCOPES_PER_PAGE - 1] if len(rest) > _SCOPES_PER_PAGE else ""
        return pb.ListScopesResponse(scopes=rest[:_SCOPES_PER_PAGE], next_page_token=token)

    async def Reload(self, caller: Caller, request: pb.ReloadRequest) -> pb.ReloadResponse:
        _require(self._runs_the_server(caller), "a reload")
        try:
            if self._reload is None:
                raise ConfigError("only `toolkernel serve` can reload")
            report = await self._reload(requests.who(caller, request.actor))
        except ConfigError as error:
            message = without_credentials(f"nothing has changed: {error}")
            raise RefusedError(Refusal.FAILED_PRECONDITION, message) from None
        return message_from(report, pb.ReloadResponse)

    def _runs_the_server(self, caller: Caller) -> bool:
        return caller.all_scopes or not self._authenticator.is_needed

    def _resolution(self, caller: Caller, request: pb.ResolveRequest) -> Resolution:
        effect, output_json = wire.EFFECTS.member.get(request.effect), request.output_json.strip()
        if effect is None or effect is Effect.POSSIBLE:
            raise invalid("effect must be APPLIED or NONE")
        if output_json and effect is Effect.NONE:
            raise invalid("a call that did not act has no output")
        if (size := utf8_size(output_json)) > (limit := self._limits.max_inline_output_bytes):
            raise invalid(f"output_json is {size:,} bytes, and the limit is {limit:,}")
        resolution = Resolution(
            effect=effect,
            output_json=output_json,
            reason=capped(request.reason, KIB),
            resolved_by=requests.who(caller, request.actor),
            resolved_at=self._kernel.world.now(),
        )
        if error := checked(found_success(output_json), source="resolution").error:
            raise invalid(error.message)
        return resolution

    def _tool(self, caller: Caller, name: str) -> Tool:
        tool = self._kernel.catalog.find(name)
        if tool is None or not caller.grant.allows(tool.spec.name):
            raise _no_such_tool(name)
        return tool

    def _switch_key(
        self, caller: Caller, request: pb.DisableToolRequest | pb.EnableToolRequest
    ) -> SwitchKey:
        if not (name := request.tool_name):
            raise invalid("tool_name is required")
        if tool := self._kernel.catalog.find(name):
            name = tool.spec.name
        if not caller.grant.allows(name):
            raise _no_such_tool(request.tool_name)
        _require(not request.all_scopes or self._runs_the_server(caller), "a switch for all")
        return SwitchKey(name, EVERY_SCOPE if request.all_scopes else caller.scope)

    def _switch(
        self,
        caller: Caller,
        request: pb.DisableToolRequest | pb.EnableToolRequest,
        *,
        disabled: bool,
        reason: str = "",
    ) -> ToolSwitch:
        return ToolSwitch(
            disabled=disabled,
            all_scopes=request.all_scopes,
            reason=reason,
            switched_by=requests.who(caller, request.actor),
            switched_at=self._kernel.world.now(),
        )


def _require(is_allowed: bool, what: str) -> None:
    if not is_allowed:
        raise RefusedError(Refusal.PERMISSION_DENIED, f"{what} needs a credential with all_scopes")


def _no_such_tool(name: str) -> RefusedError:
    return RefusedError(Refusal.NOT_FOUND, f"there is no tool named {capped(name, 256)!r}")


async def _fault_of(tool: Tool) -> str | None:
    if not isinstance(executor := tool.source.executor, Reachable):
        return None
    try:
        fault = await asyncio.wait_for(executor.reach(), _HEALTH_TIMEOUT)
        return fault and without_credentials(fault)
    except TimeoutError:
        return f"it did not answer within {_HEALTH_TIMEOUT:g} s"


def _switch_message(switch: ToolSwitch) -> pb.ToolSwitch:
    return message_from(switch, pb.ToolSwitch)

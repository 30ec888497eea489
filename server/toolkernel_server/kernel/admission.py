"""Judges whether a call may run: by its tool, its credential, its input, and the policy."""

import sys

import msgspec
from msgspec.structs import replace

from toolkernel import ErrorKind, ToolResult
from toolkernel._shared.text import utf8_size
from toolkernel_server.calls.business_keys import business_key
from toolkernel_server.calls.facts import Clearance
from toolkernel_server.calls.repeats import Terms
from toolkernel_server.calls.request import Request
from toolkernel_server.calls.residence import Residence
from toolkernel_server.calls.status import Status
from toolkernel_server.catalog.tools import Tool
from toolkernel_server.catalog.toolset import Guards, Toolset
from toolkernel_server.config.loading import ServerSettings
from toolkernel_server.config.settings import Limits
from toolkernel_server.inputs.decoding import InputError, digest
from toolkernel_server.kernel.switches import Switches
from toolkernel_server.policy.enforcer import defaults_to_show, denial
from toolkernel_server.policy.protocol import PolicyDecision
from toolkernel_server.policy.rules import ALLOW


class Permit(msgspec.Struct, frozen=True):
    tool: Tool
    guards: Guards
    """The attempt runs under the hooks and the policy that admitted it, whatever is reloaded."""
    clearance: Clearance
    is_for_a_reconciler: bool = False

    @property
    def reads_the_output(self) -> bool:
        return self.is_for_a_reconciler or self.guards.policy.checks_outputs


Verdict = Permit | ToolResult
"""This is permission to run, or else the failure with which the call ends."""


class Admission:
    def __init__(
        self, toolset: Toolset, switches: Switches, limits: Limits, server: ServerSettings
    ) -> None:
        self._toolset = toolset
        self._catalog = toolset.catalog
        self._switches = switches
        self._limits = limits
        self._server = server
        self.salt = ""
        """This is the store's, once the kernel has started."""

    async def judge(self, sent: Request) -> tuple[Request, Verdict]:
        """The request that is returned has the tool's real name, and the input that it will see."""
        text, repairs = sent.input_json, sent.repairs
        tool = self._catalog.find(sent.tool_name)
        failure = tool and _check_access(tool, sent)
        redact = tool.settings.redact if tool else self._catalog.redact_for_unknown()
        if self._toolset.denials and tool and tool.spec.name in self._toolset.denials:
            redact = self._catalog.redact_for_unknown()  # Its own pointers may be what is wrong.
        is_accepted = False
        if tool:  # A denied call is repaired too, so that `redact` finds the places that it names.
            try:
                text, repairs = tool.schema.accept(text, tool.settings.strict, self._limits)
                is_accepted = True
            except InputError as error:
                failure = failure or ToolResult.failure(str(error), kind=ErrorKind.VALIDATION_ERROR)
                redact = redact and ("/input",)  # The pointers may miss their values.
        if oversized := not is_accepted and utf8_size(text) > self._limits.max_input_bytes:
            text = ""
        request = replace(
            sent,
            tool_name=tool.spec.name if tool else sent.tool_name,
            input_json=text,
            repairs=repairs,
            sent_digest=digest(sent.input_json, self._limits) if oversized or repairs else None,
            redact=redact,
            size=sent.size + sys.getsizeof(text) + sum(map(len, repairs)),
        )
        if not tool:
            return request, self._unknown(request)
        return request, failure or await self._ask_the_policy(tool, request)

    async def judge_again(self, request: Request) -> Verdict:
        """Judge a call that has waited, perhaps under another config. Its input is not repaired."""
        if not (tool := self._catalog.find(request.tool_name)):
            return self._unknown(request)
        failure = _check_access(tool, request) or self._check_input(tool, request)
        return failure or await self._ask_the_policy(tool, request)

    def judge_reconciler(self, status: Status, request: Request) -> Verdict:
        """The call's own admission covers its reconciler, so no rule or list of tools applies."""
        if not (tool := self._catalog.next_tool(status)):
            return ToolResult.failure("It is not in the catalog.", kind=ErrorKind.UNAVAILABLE)
        # The request's timeout was for the first tool.
        clearance = Clearance(Terms(tool.attempt_settings), tool.spec.timeout, tool.retry)
        return (
            self._switches.denial(tool.spec.name, request.key.scope)
            or self._check_input(tool, request)
            or Permit(tool, self._toolset.guards, clearance, is_for_a_reconciler=True)
        )

    def permit_to_reattach(self, request: Request) -> Permit | None:
        """An attempt that has outlived its server was judged when it began."""
        tool = self._catalog.find(request.tool_name)
        if not tool or tool.attempt_settings.residence is not Residence.DURABLE:
            return None
        return Permit(tool, self._toolset.guards, self._clearance(tool, request, ALLOW))

    def result_reader_for(self, request: Request) -> str:
        """Return the alias of the tool that reads results, if this call's sender may use it."""
        tool = self._catalog.result_reader
        return tool.spec.alias if tool and not _check_access(tool, request) else ""

    async def _ask_the_policy(self, tool: Tool, request: Request) -> Verdict:
        guards, switches, name = self._toolset.guards, self._switches, tool.spec.name
        if switches.denial(name, request.key.scope) and (
            disabled := await switches.confirmed_denial(name, request.key.scope)
        ):
            return disabled
        if fault := self._toolset.denials.get(name):
            message = (
                f"The tool {name!r} is stopped until an operator mends its protection: {fault}"
            )
            return ToolResult.failure(message, kind=ErrorKind.DENIED)
        decision = await guards.policy.before(request) if guards.policy.checks_calls else ALLOW
        if decision.effect == "deny":
            return denial(decision)
        clearance = self._clearance(tool, request, decision)
        if tool.defaults and (decision.effect == "approve" or tool.settings.repeats == "ask"):
            clearance = replace(
                clearance, defaults_json=await defaults_to_show(request, tool.defaults)
            )
        return Permit(tool, guards, clearance)

    def _clearance(self, tool: Tool, request: Request, decision: PolicyDecision) -> Clearance:
        """The request and the policy can only shorten the tool's timeout."""
        timeout = min(filter(None, (tool.spec.timeout, request.options.timeout, decision.timeout)))
        retry = request.options.retry or tool.retry
        if decision.max_attempts:
            retry = replace(retry, attempts=min(retry.attempts, decision.max_attempts))
        reason = decision.reason if decision.effect == "approve" else None
        patience = decision.expires_in or self._limits.approval_timeout
        key, own = None, tool.settings
        if own.unique_by:
            seconds = own.unique_for or self._server.key_retention
            default_at = tool.defaults.at if tool.defaults else None
            key = business_key(request, own.unique_by, seconds, self.salt, default_at)
        confirmed, lease = request.options.confirmed_repeat_of, self._server.lease
        terms = Terms(tool.attempt_settings, key, confirmed, reason is not None, lease)
        return Clearance(terms, timeout, retry, reason, patience)

    def _check_input(self, tool: Tool, request: Request) -> ToolResult | None:
        try:
            tool.schema.accept(request.input_json, True, self._limits)
        except InputError as error:
            return ToolResult.failure(str(error), kind=ErrorKind.VALIDATION_ERROR)
        return None

    def _unknown(self, request: Request) -> ToolResult:
        name = request.tool_name
        nearest = ", ".join(self._catalog.nearest(name, lambda tool: _is_allowed(tool, request)))
        hint = f" The nearest names are: {nearest}." if nearest else ""
        if self._catalog.may_be_unlisted(name):
            message = f"The server that may have the tool {name!r} is down.{hint}"
            return ToolResult.failure(message, kind=ErrorKind.UNAVAILABLE)
        message = f"There is no tool named {name!r}.{hint}"
        return ToolResult.failure(message, kind=ErrorKind.UNKNOWN_TOOL)


def _check_access(tool: Tool, request: Request) -> ToolResult | None:
    if not _is_allowed(tool, request):
        message = f"The tool {tool.spec.name!r} is not among the allowed tools."
        return ToolResult.failure(message, kind=ErrorKind.DENIED)
    for capability in tool.settings.requires:
        if capability not in request.context.capabilities:
            message = f"The tool {tool.spec.name!r} requires the capability {capability!r}."
            return ToolResult.failure(message, kind=ErrorKind.DENIED)
    return None


def _is_allowed(tool: Tool, request: Request) -> bool:
    spec, asked = tool.spec, request.context.allowed_tools
    by_request = not asked or spec.name in asked or spec.alias in asked
    return by_request and request.options.grant.allows(spec.name)

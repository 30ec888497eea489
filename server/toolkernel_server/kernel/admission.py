"""Decides whether a call may run: its tool, its credential, its input, and the policy."""

import os
import sys
from pathlib import Path

import msgspec
from msgspec.structs import replace

from toolkernel import ErrorKind, Refusal, RefusedError, ToolResult
from toolkernel._shared.text import capped, utf8_size
from toolkernel_server.calls.records import CallRecord
from toolkernel_server.catalog.tools import Tool
from toolkernel_server.catalog.toolset import Guards, Toolset
from toolkernel_server.config.settings import Limits
from toolkernel_server.errors import invalid
from toolkernel_server.inputs.decoding import InputError, digest
from toolkernel_server.kernel.switches import Switches
from toolkernel_server.policy.enforcer import denial
from toolkernel_server.policy.protocol import PolicyDecision
from toolkernel_server.policy.rules import ALLOW


class Permit(msgspec.Struct, frozen=True):
    tool: Tool
    guards: Guards
    """The attempt runs under the hooks and the policy that admitted it, whatever is reloaded."""
    decision: PolicyDecision = ALLOW
    """It may still ask for approval, and tighten the call's bounds."""
    is_for_a_reconciler: bool = False

    @property
    def reads_the_output(self) -> bool:
        return self.is_for_a_reconciler or self.guards.policy.checks_outputs


class Verdict(msgspec.Struct, frozen=True):
    record: CallRecord
    """The record has the tool's real name, and the input that the tool will see."""
    outcome: Permit | ToolResult
    """This is permission to run, or else the failure with which the call ends."""


class Admission:
    def __init__(
        self,
        toolset: Toolset,
        switches: Switches,
        base_dir: Path,
        workspace_root: str,
        limits: Limits,
    ) -> None:
        self.switches = switches
        self.end_session = toolset.end_session
        self._toolset = toolset
        self._catalog = toolset.catalog
        self._base_dir = base_dir
        self._root = os.path.realpath(base_dir / workspace_root)
        self._limits = limits

    @property
    def guards(self) -> Guards:
        return self._toolset.guards

    def is_current(self, permit: Permit) -> bool:
        """Return whether there has been no reload since the permit was given."""
        return permit.guards is self._toolset.guards

    async def judge(self, record: CallRecord) -> Verdict:
        sent = record.call
        text, repairs = sent.input_json, sent.repairs
        tool = self._catalog.find(sent.tool_name)
        failure = self._check_access(tool, record)
        redact = tool.settings.redact if tool else self._catalog.redact_for_unknown()
        is_accepted = False
        if tool:  # A denied call is repaired too, so that `redact` finds the places that it names.
            try:
                text, repairs = tool.schema.accept(text, tool.settings.strict, self._limits)
                is_accepted = True
            except InputError as error:
                failure = failure or ToolResult.failure(str(error), kind=ErrorKind.VALIDATION_ERROR)
                redact = redact and ("/input",)  # The pointers may miss their values.
        oversized = not is_accepted and utf8_size(text) > self._limits.max_input_bytes
        call = replace(
            sent,
            tool_name=tool.spec.name if tool else sent.tool_name,
            input_json="" if oversized else text,
            repairs=repairs,
        )
        record = replace(
            record,
            call=call,
            sent_digest=digest(sent.input_json, self._limits) if oversized or repairs else None,
            redact=redact,
            size=record.size + sys.getsizeof(call.input_json) + sum(map(len, repairs)),
        )
        if failure or not tool:
            return Verdict(record, failure or self._unknown(record))
        return Verdict(record, await self._permit(tool, record))

    async def judge_again(self, record: CallRecord) -> Permit | ToolResult:
        """Judge a call that has waited, perhaps under another config. Its input is not repaired."""
        tool = self._catalog.find(record.call.tool_name)
        if (failure := self._check_access(tool, record)) or not tool:
            return failure or self._unknown(record)
        try:
            tool.schema.accept(record.call.input_json, True, self._limits)
        except InputError as error:
            return ToolResult.failure(str(error), kind=ErrorKind.VALIDATION_ERROR)
        return await self._permit(tool, record)

    def judge_reconciler(self, record: CallRecord) -> Permit | ToolResult:
        """The call's own admission covers its reconciler, so no rule or list of tools applies."""
        if not (tool := self.next_tool(record)):
            return ToolResult.failure("It is not in the catalog.", kind=ErrorKind.UNAVAILABLE)
        call = replace(record.call, tool_name=tool.spec.name)
        if denied := self.switches.denial(replace(record, call=call)):
            return denied
        try:
            tool.schema.accept(call.input_json, True, self._limits)
        except InputError as error:
            return ToolResult.failure(str(error), kind=ErrorKind.VALIDATION_ERROR)
        return Permit(tool, self.guards, is_for_a_reconciler=True)

    def find_tool(self, name: str) -> Tool | None:
        return self._catalog.find(name)

    def result_reader_for(self, record: CallRecord) -> str:
        """Return the alias of the tool that reads results, if this call's sender may use it."""
        tool = self._catalog.result_reader
        return tool.spec.alias if tool and not self._check_access(tool, record) else ""

    def tool_of(self, record: CallRecord) -> Tool | None:
        return self._catalog.find(record.call.tool_name)

    def next_tool(self, record: CallRecord) -> Tool | None:
        """Return the tool that is to run next for a call, which may be its reconciler."""
        tool = self.tool_of(record)
        return self._catalog.find(tool.reconciler) if tool and record.loss else tool

    def workspace(self, record: CallRecord) -> str:
        """Return the directory in which the call runs, or raise RefusedError."""
        own_root, asked = record.options.grant.workspace_root, record.context.workspace
        if not own_root and not asked:
            return self._root
        if "\0" in asked:
            raise invalid("context.workspace cannot hold a NUL character")
        root = os.path.realpath(self._base_dir / own_root) if own_root else self._root
        path = Path(os.path.realpath(Path(root, asked)))
        shown = repr(capped(asked, 256))
        if not path.is_relative_to(root):
            message = f"the workspace {shown} is outside the workspace root"
            raise RefusedError(Refusal.PERMISSION_DENIED, message)
        if not os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises for a name that is too long)
            raise invalid(f"the workspace {shown} is not a directory")
        return str(path)

    async def _permit(self, tool: Tool, record: CallRecord) -> Permit | ToolResult:
        guards, switches = self.guards, self.switches
        if switches.denial(record) and (disabled := await switches.confirmed_denial(record)):
            return disabled
        decision = await guards.policy.before(record) if guards.policy.checks_calls else ALLOW
        return denial(decision) if decision.effect == "deny" else Permit(tool, guards, decision)

    def _check_access(self, tool: Tool | None, record: CallRecord) -> ToolResult | None:
        if tool is None:
            return None
        if not _is_allowed(tool, record):
            message = f"The tool {tool.spec.name!r} is not among the allowed tools."
            return ToolResult.failure(message, kind=ErrorKind.DENIED)
        for capability in tool.settings.requires:
            if capability not in record.context.capabilities:
                message = f"The tool {tool.spec.name!r} requires the capability {capability!r}."
                return ToolResult.failure(message, kind=ErrorKind.DENIED)
        return None

    def _unknown(self, record: CallRecord) -> ToolResult:
        name = record.call.tool_name
        nearest = ", ".join(self._catalog.nearest(name, lambda tool: _is_allowed(tool, record)))
        hint = f" The nearest names are: {nearest}." if nearest else ""
        if self._catalog.may_be_unlisted(name):
            message = f"The server that may have the tool {name!r} is down.{hint}"
            return ToolResult.failure(message, kind=ErrorKind.UNAVAILABLE)
        message = f"There is no tool named {name!r}.{hint}"
        return ToolResult.failure(message, kind=ErrorKind.UNKNOWN_TOOL)


def _is_allowed(tool: Tool, record: CallRecord) -> bool:
    spec, asked = tool.spec, record.context.allowed_tools
    by_request = not asked or spec.name in asked or spec.alias in asked
    return by_request and record.options.grant.allows(spec.name)

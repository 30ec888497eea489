"""Decides whether a call may run: its tool, its input and its workspace."""

import os
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from toolkernel import ErrorKind, ExecutionContext, Refusal, RefusedError, ToolResult
from toolkernel._text import capped, utf8_size
from toolkernel_server.kernel.catalog import Catalog, Tool
from toolkernel_server.model.errors import invalid
from toolkernel_server.model.inputs import InputError, digest
from toolkernel_server.model.records import CallRecord
from toolkernel_server.model.settings import Limits


class Verdict(NamedTuple):
    record: CallRecord
    """As it is to be stored: with the tool's real name, and the input that the tool will see."""
    outcome: Tool | ToolResult
    """The tool to run, or the failure with which the call ends."""


class Admission:
    def __init__(self, catalog: Catalog, workspace_root: Path, limits: Limits) -> None:
        self._catalog = catalog
        self._root = os.path.realpath(workspace_root)
        self._limits = limits

    def judge(self, record: CallRecord) -> Verdict:
        sent = record.call
        text, repairs = sent.input_json, sent.repairs
        outcome = self._tool_for(sent.tool_name, record.context)
        if isinstance(outcome, Tool):
            try:
                text, repairs = outcome.schema.accept(text, outcome.settings.strict, self._limits)
            except InputError as error:
                outcome = ToolResult.failure(str(error), kind=ErrorKind.VALIDATION_ERROR)
        oversized = utf8_size(text) > self._limits.max_input_bytes
        known = self._catalog.find(sent.tool_name)
        call = replace(
            sent,
            tool_name=known.spec.name if known else sent.tool_name,
            input_json="" if oversized else text,
            repairs=repairs,
        )
        sent_digest = digest(sent.input_json, self._limits) if oversized or repairs else None
        return Verdict(replace(record, call=call, sent_digest=sent_digest), outcome)

    def judge_again(self, record: CallRecord) -> Tool | ToolResult:
        """For a call that was accepted under an earlier catalog. Its stored input stands."""
        outcome = self._tool_for(record.call.tool_name, record.context)
        if isinstance(outcome, Tool):
            try:
                outcome.schema.accept(record.call.input_json, True, self._limits)
            except InputError as error:
                return ToolResult.failure(str(error), kind=ErrorKind.VALIDATION_ERROR)
        return outcome

    def is_current(self, tool: Tool) -> bool:
        return self._catalog.find(tool.spec.name) is tool

    def workspace(self, context: ExecutionContext) -> str:
        """The directory in which the call runs. Raises RefusedError."""
        if not context.workspace:
            return self._root
        if "\0" in context.workspace:
            raise invalid("context.workspace cannot hold a NUL character")
        path = Path(os.path.realpath(Path(self._root, context.workspace)))
        shown = repr(capped(context.workspace, 256))
        if not path.is_relative_to(self._root):
            message = f"the workspace {shown} is outside the server's workspace root"
            raise RefusedError(Refusal.PERMISSION_DENIED, message)
        if not os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises for a name that is too long)
            raise invalid(f"the workspace {shown} is not a directory")
        return str(path)

    def _tool_for(self, name: str, context: ExecutionContext) -> Tool | ToolResult:
        tool, allowed = self._catalog.find(name), context.allowed_tools
        if tool is None:
            nearest = ", ".join(self._catalog.nearest(name, allowed))
            hint = f" The nearest names are: {nearest}." if nearest else ""
            if self._catalog.may_be_unlisted(name):
                message = f"The server that may have the tool {name!r} is down.{hint}"
                return ToolResult.failure(message, kind=ErrorKind.UNAVAILABLE)
            message = f"There is no tool named {name!r}.{hint}"
            return ToolResult.failure(message, kind=ErrorKind.UNKNOWN_TOOL)
        if allowed and tool.spec.name not in allowed and tool.spec.alias not in allowed:
            message = f"The tool {tool.spec.name!r} is not among the allowed tools."
            return ToolResult.failure(message, kind=ErrorKind.DENIED)
        return tool

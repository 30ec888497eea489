"""What a caller has asked for. A request never changes, may be large, and is loaded by its key."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import msgspec

from toolkernel import CallRef, ExecutionContext, RetryPolicy
from toolkernel._shared import exact_json
from toolkernel._shared.value import EMPTY_MAP, Value
from toolkernel_server.calls import digests

LARGE_REQUEST_BYTES = 8192
"""A call that waits leaves a larger request in the store."""
NO_CONTEXT = ExecutionContext()


class CallKey(NamedTuple):
    scope: str
    session_id: str
    turn: int
    id: str

    def __str__(self) -> str:
        session = f" of session {self.session_id!r}" if self.session_id else ""
        return f"the call {self.id!r}{session}" + (f" in turn {self.turn}" if self.turn else "")

    def digest(self) -> str:
        return digests.text(*self)

    def ref(self) -> CallRef:
        return CallRef(id=self.id, session_id=self.session_id, turn=self.turn)


class Grant(Value, frozen=True):
    """What a credential allows a call, kept with it for the checks after a restart."""

    name: str = ""
    allowed_tools: tuple[str, ...] = ()
    """These are globs. With none, every tool is allowed."""
    workspace_root: str = ""
    """The path is relative to the config. If it is empty, the server's root applies."""
    issuer: str = ""
    """A JWT's issuer is kept, so that its subject cannot pass for a token of that name."""

    @property
    def identity(self) -> tuple[str, str]:
        return self.name, self.issuer

    def allows(self, tool_name: str) -> bool:
        globs = self.allowed_tools
        return not globs or any(fnmatchcase(tool_name, glob) for glob in globs)


NO_GRANT = Grant()


class Carried(Value, frozen=True):
    """The redacted values that a plan has passed from other tasks into a call's input."""

    values: tuple[str, ...] = ()
    pointers: tuple[str, ...] = ()
    """These name the arguments that hold a value which cannot be sought, such as a short one."""


NOTHING_CARRIED = Carried()


class CallOptions(Value, frozen=True):
    """How the first request for a call asked for it to be run."""

    timeout: float | None = None
    retry: RetryPolicy | None = None
    grant: Grant = NO_GRANT
    trace: Mapping[str, str] = EMPTY_MAP
    carried: Carried = NOTHING_CARRIED
    confirmed_repeat_of: CallRef | None = None


class Request(msgspec.Struct, frozen=True, kw_only=True):
    key: CallKey
    tool_name: str
    input_json: str
    context: ExecutionContext
    options: CallOptions
    metadata: Mapping[str, str] = EMPTY_MAP
    repairs: tuple[str, ...] = ()
    sent_digest: str | None = None
    """This identifies the input as it was sent, if `input_json` holds a repaired one or none."""
    redact: tuple[str, ...] = ()
    """This is the tool's setting when the call came, so that no later config unmasks it."""
    size: int = 0
    """The request takes about this many bytes of memory."""

    @property
    def input(self) -> dict[str, Any]:
        arguments: dict[str, Any] = exact_json.decode(self.input_json.strip() or "{}")
        return arguments

    @property
    def is_large(self) -> bool:
        return self.size > LARGE_REQUEST_BYTES

    @property
    def is_masked(self) -> bool:
        return bool(self.redact or self.options.carried.values or self.options.carried.pointers)

    def digest(self) -> int:
        context, root = self.context, self.options.grant.workspace_root
        return digests.of_a_call(
            self.tool_name, self.input_json, context.caller_id, root, context.workspace
        )

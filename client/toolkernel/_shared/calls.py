"""The value types for a call, its tool and its retry policy."""

import json
from collections.abc import Mapping
from datetime import datetime
from enum import StrEnum, auto
from typing import Any, Self

import msgspec

from toolkernel._shared import exact_json
from toolkernel._shared.output import as_builtin
from toolkernel._shared.results import Effect
from toolkernel._shared.value import EMPTY_MAP, FrozenMap, Value, freeze_map


class CallState(StrEnum):
    PENDING = auto()
    AWAITING_APPROVAL = auto()
    RUNNING = auto()
    COMPLETED = auto()
    FAILED = auto()
    CANCELLED = auto()
    TIMED_OUT = auto()
    LOST = auto()


class Decision(StrEnum):
    APPROVE = auto()
    DENY = auto()
    EXPIRED = auto()


class Approval(Value, frozen=True, kw_only=True):
    """A person's decision on one call. `decision` is None while the call waits for it."""

    reason: str
    expires_at: datetime
    decision: Decision | None = None
    decided_by: str = ""
    decision_reason: str = ""
    defaults_json: str = ""
    """The defaults for what the input leaves out, by JSON pointer, as in `{"/force":true}`."""


class Resolution(Value, frozen=True, kw_only=True):
    """A finding that a call whose effect was in doubt did or did not act."""

    effect: Effect
    resolved_by: str
    resolved_at: datetime
    output_json: str = ""
    reason: str = ""

    @property
    def output(self) -> Any:
        return exact_json.decode(self.output_json or "null")


class Erasure(Value, frozen=True, kw_only=True):
    """The mark on a call or a run whose session was erased."""

    erased_by: str
    erased_at: datetime


class CallRef(Value, frozen=True, kw_only=True):
    """A call's key."""

    id: str
    session_id: str = ""
    turn: int = 0


class ToolCall(Value, frozen=True, kw_only=True):
    """One request by a model to run one tool. Its key is (session_id, turn, id)."""

    tool_name: str
    input_json: str = ""
    id: str = ""
    session_id: str = ""
    turn: int = 0
    metadata: Mapping[str, str] = EMPTY_MAP
    confirmed_repeat_of: CallRef | None = None
    """A person knows that this earlier call may have acted, and wants its repeat to run."""
    # The server sets the remaining fields.
    state: CallState | None = None
    attempt: int = 0
    repairs: tuple[str, ...] = ()
    created_at: datetime | None = None
    started_at: datetime | None = None
    finished_at: datetime | None = None
    approval: Approval | None = None
    resolution: Resolution | None = None
    erasure: Erasure | None = None
    secrets_deadline: datetime | None = None
    """A pending call that has lost its secrets ends at this time, unless it is sent again."""
    repeat_of: CallRef | None = None
    """This earlier call held this one, gave it its result, or lent it its idempotency key."""
    is_pruned: bool = False
    """The call was sent again after its retention. Only its outcome and its effect are known."""
    input_preview: str = ""
    """A list can give the start of the masked input here, as one short line for a person."""

    def __post_init__(self) -> None:
        # This method also runs for every copy, so it skips a map that is already frozen.
        if type(self.metadata) is not FrozenMap:
            freeze_map(self, "metadata")

    @classmethod
    def of(
        cls,
        tool_name: str,
        input: Mapping[str, Any] | str | None = None,
        *,
        id: str = "",
        session_id: str = "",
        turn: int = 0,
        metadata: Mapping[str, str] | None = None,
        confirmed_repeat_of: CallRef | None = None,
    ) -> Self:
        """Make a call from a mapping of arguments, or from the model's own JSON text."""
        text = input if isinstance(input, str) else _encode_input({} if input is None else input)
        return cls(
            tool_name=tool_name,
            # A lone surrogate cannot travel as UTF-8. As an escape it reaches the server, which
            # answers with a result that the model can read.
            input_json=text.encode(errors="backslashreplace").decode(),
            id=id,
            session_id=session_id,
            turn=turn,
            metadata=metadata or EMPTY_MAP,
            confirmed_repeat_of=confirmed_repeat_of,
        )

    @property
    def input(self) -> dict[str, Any]:
        """Return a fresh copy of the arguments. Raises ValueError if the text is not JSON."""
        arguments: dict[str, Any] = exact_json.decode(self.input_json.strip() or "{}")
        return arguments


def _encode_input(input: Mapping[str, Any]) -> str:
    return exact_json.restore(_to_json(msgspec.to_builtins(input, enc_hook=as_builtin)))


# msgspec's encoder would send NaN as null, and the server could then not refuse it.
_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class Backoff(StrEnum):
    FIXED = auto()
    EXPONENTIAL = auto()


class RetryPolicy(Value, frozen=True, kw_only=True):
    """How often to start a tool within one call, and how many seconds to wait in between."""

    attempts: int = 1
    backoff: Backoff = Backoff.EXPONENTIAL
    base: float = 0.2
    max: float = 30.0
    jitter: bool = False


class ToolSpec(Value, frozen=True, kw_only=True):
    """The description of a tool that a model needs in order to call it."""

    name: str
    alias: str
    description: str
    input_schema_json: str
    output_schema_json: str
    idempotent: bool
    timeout: float
    read_only: bool = False

    @property
    def input_schema(self) -> dict[str, Any]:
        schema: dict[str, Any] = msgspec.json.decode(self.input_schema_json)
        return schema

    @property
    def output_schema(self) -> dict[str, Any] | None:
        schema: dict[str, Any] | None = msgspec.json.decode(self.output_schema_json or "null")
        return schema

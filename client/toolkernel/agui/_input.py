"""Reads a run's input: its JSON, its version, and the calls that it leaves unanswered."""

import hashlib
import json
import logging
import re
import zlib
from typing import Any, NamedTuple

from ag_ui import core
from pydantic import ValidationError
from pydantic_core import from_json

from toolkernel import ToolCall
from toolkernel.agui._errors import BadRunError

_log = logging.getLogger("toolkernel")

# This is the version that the adapter implements. The installed SDK may know a newer one.
PROTOCOL_VERSION = "1.0"

_MAX_LISTED_FAULTS = 10_000
_VERSION = re.compile(r"([0-9]{1,9})\.([0-9]{1,9})")
_ROLES = {"developer", "system", "assistant", "user", "tool", "activity", "reasoning"}
_PART_TYPES = {"text", "image", "audio", "video", "document"}


def parse_input(body: bytes | str) -> core.RunAgentInput:
    """Parse a request's JSON, or raise a ValueError that names the fault.

    AG-UI requires that a newer client is served, so messages and content parts of an unknown kind
    are dropped with a warning, where the SDK's own parser refuses them. Another major version of
    the protocol is refused.
    """
    try:
        document = from_json(body, allow_inf_nan=False)
    except ValueError as error:
        raise ValueError(f"the input is not JSON: {error}") from None
    if not isinstance(document, dict):
        raise ValueError("the input is not a JSON object")
    if fault := version_fault(document.get("protocolVersion")):
        raise ValueError(fault)
    if dropped := _drop_unknown_kinds(document):
        _log.warning("an AG-UI input has unknown kinds, which were dropped: %.200r", dropped)
    try:
        return core.RunAgentInput.model_validate(document)
    except ValidationError as error:
        raise ValueError(f"the input is not a RunAgentInput: {_describe(error)}") from None


def version_fault(declared: object) -> str | None:
    """Only a newer major version is refused. One that cannot be read counts as a newer minor."""
    if isinstance(declared, str) and (found := _VERSION.fullmatch(declared)) and int(found[1]) > 1:
        return f"protocolVersion {declared} is not served, because this is AG-UI {PROTOCOL_VERSION}"
    return None


def warn_of_additions(run: core.RunAgentInput) -> None:
    if run.protocol_version not in (None, PROTOCOL_VERSION):
        message = "the AG-UI run %.80r declares the version %.20r, and is served as %s"
        _log.warning(message, run.run_id, run.protocol_version, PROTOCOL_VERSION)
    if run.model_extra:
        message = "the AG-UI run %.80r has unknown fields, which are ignored: %.200r"
        _log.warning(message, run.run_id, list(run.model_extra))


class Unanswered(NamedTuple):
    """The calls that no tool message answers, from the assistant's messages since the user's last.

    A client may spread one reply of the model over several messages, such as one for each call.
    """

    calls: list[ToolCall]
    is_overtaken: bool
    """The user has written again since, so it is too late to start any of them."""


def unanswered_calls(run: core.RunAgentInput) -> Unanswered:
    answered: set[str] = set()
    latest_first: list[list[ToolCall]] = []
    is_overtaken = False
    for message in reversed(run.messages):
        if isinstance(message, core.ToolMessage):
            answered.add(message.tool_call_id)
        elif isinstance(message, core.AssistantMessage):
            latest_first.append(_calls_of(message, run.thread_id, answered))
        elif isinstance(message, core.UserMessage):
            if latest_first:
                break
            is_overtaken = True
    return Unanswered([call for calls in reversed(latest_first) for call in calls], is_overtaken)


def _calls_of(message: core.AssistantMessage, thread_id: str, answered: set[str]) -> list[ToolCall]:
    # The turn comes from the message's id, since its position changes when a client trims the
    # history.
    turn = zlib.crc32(message.id.encode()) >> 1
    asked = [call for call in message.tool_calls or () if call.id not in answered]
    if not thread_id or not all(call.id for call in asked):
        raise BadRunError("INVALID_ARGUMENT", "The thread and each tool call need an id.")
    return [
        ToolCall.of(c.function.name, c.function.arguments, id=c.id, session_id=thread_id, turn=turn)
        for c in asked
    ]


def digest(run: core.RunAgentInput) -> str:
    """Stores hold these digests, so a change here would turn replays into conflicts."""
    text = json.dumps(run.model_dump(mode="json", exclude_none=True), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def _describe(error: ValidationError) -> str:
    """pydantic can give the first fault only by listing them all, which can take a second."""
    if error.error_count() > _MAX_LISTED_FAULTS:
        return f"it has {error.error_count():,} faults"
    first = error.errors(include_input=False)[0]
    return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"


def _drop_unknown_kinds(document: dict[str, Any]) -> set[str]:
    """Return the kinds that were dropped. Whatever is malformed stays, for validation to refuse."""
    dropped = set()

    def keep_known(items: list[Any], tag: str, known: set[str]) -> None:
        kept = []
        for item in items:
            kind = item.get(tag) if isinstance(item, dict) else None
            if isinstance(kind, str) and kind not in known:
                dropped.add(kind)
            else:
                kept.append(item)
        items[:] = kept

    if isinstance(messages := document.get("messages"), list):
        keep_known(messages, "role", _ROLES)
        for message in messages:
            if isinstance(message, dict) and isinstance(parts := message.get("content"), list):
                keep_known(parts, "type", _PART_TYPES)
    return dropped

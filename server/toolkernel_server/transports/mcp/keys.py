"""Finds a call's key in a request's `_meta`, so that a request which is sent again runs once.

A key must be the same on a resend, and must differ for any other call. So it is never made from the
JSON-RPC id or the transport's session, which change on a resend, nor from a header, which a client
sets once for all its calls. A doubtful id is not used: a false match would answer a new call with
an old result.
"""

import base64
import hashlib
import itertools
import os
import re
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any

import msgspec
from mcp.shared.exceptions import MCPError
from mcp_types import INVALID_PARAMS

from toolkernel._shared.text import utf8_size
from toolkernel.v1.call_pb2 import CallRef
from toolkernel_server.transports.mcp.access import Access

OWN_KEY = "toolkernel/idempotencyKey"

_Turn = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]

_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_BEDROCK_ID = re.compile(r"tooluse_([A-Za-z0-9_-]{22})")  # Its separators are random too.
_TIME = re.compile(r"[0-9]{8}T[0-9]{4,}Z?")
_LONG_RUN = re.compile(r"[A-Za-z0-9]{5,}")
_WORDS_AND_A_NUMBER = re.compile(r"[a-z]*(?:[A-Z][a-z]{2,})*[0-9]*")
_MIN_RANDOM_CHARACTERS, _MIN_DISTINCT_CHARACTERS = 16, 8
_MAX_ID_BYTES = 200  # With the owner's name it must fit in 256, the least that a kernel allows.
_MAX_JUDGED_CHARACTERS = 1024

_fresh_numbers = itertools.count()


class _OwnMeta(msgspec.Struct):
    id: Annotated[str, msgspec.Meta(min_length=1)] | None = msgspec.field(
        default=None, name=OWN_KEY
    )
    session_id: str = msgspec.field(default="", name="toolkernel/sessionId")
    turn: _Turn = msgspec.field(default=0, name="toolkernel/turn")


_OWN_NAMES = _OwnMeta.__struct_encode_fields__


def key_in(meta: Mapping[str, Any], tool_name: str, access: Access) -> CallRef:
    """Return the key that the client gave. Its `id` is empty if the client gave none."""
    for name in meta:  # With a misspelt key, a resend would run the tool again.
        if name.lower().startswith("toolkernel") and name not in _OWN_NAMES:
            message = f"_meta has the unknown name {name[:80]!r}; use {', '.join(_OWN_NAMES)}"
            raise MCPError(INVALID_PARAMS, message)
    try:
        own = msgspec.convert(meta, _OwnMeta)
    except msgspec.ValidationError as error:
        raise MCPError(INVALID_PARAMS, f"_meta is not valid: {error}") from None
    if own.id:
        return CallRef(id=own.id, session_id=own.session_id, turn=own.turn)
    id, session_id = meta.get("claudecode/toolUseId"), own.session_id
    if id is None and isinstance(thread := meta.get("threadId"), str):
        id, session_id = meta.get("callId"), session_id or _shortened(thread)
    is_usable = isinstance(id, str) and is_long_and_random(id, tool_name)
    id = f"{_shortened(str(id))}.{access.owner}" if is_usable else ""
    return CallRef(id=id, session_id=session_id, turn=own.turn)


def fresh_id() -> str:
    """Consecutive ids share pages of the store's index, which random ones would not."""
    return f"{_id_prefix(os.getpid())}{next(_fresh_numbers):08x}"


@cache
def _id_prefix(pid: int) -> str:
    """A fork needs its own, or it would make the same ids as its siblings."""
    return f"mcp_{os.urandom(8).hex()}"


def is_long_and_random(id: str, tool_name: str) -> bool:
    """Words, counters, times and the tool's name count for nothing, as providers reuse them."""
    id = id[:_MAX_JUDGED_CHARACTERS]
    runs = _UUID.findall(id) or [run for run in _BEDROCK_ID.findall(id) if not run.islower()]
    runs = runs or [r for r in _LONG_RUN.findall(_TIME.sub("-", id)) if _is_random(r, tool_name)]
    random = "".join(runs)
    return len(random) >= _MIN_RANDOM_CHARACTERS and len(set(random)) >= _MIN_DISTINCT_CHARACTERS


def _is_random(run: str, tool_name: str) -> bool:
    could_be_a_name = run.islower() and len(run) < _MIN_RANDOM_CHARACTERS  # Such as "k8sprod".
    return not (could_be_a_name or run in tool_name or _WORDS_AND_A_NUMBER.fullmatch(run))


def handle_for(key: CallRef, access: Access) -> str:
    """Return a task id or a request state for a call. Any replica can read it, at any later time.

    It needs no signature, because it grants nothing: the kernel checks the credential that
    presents it, and looks for the call in that credential's scope alone.
    """
    packed = msgspec.json.encode([access.owner, key.session_id, key.turn, key.id])
    return base64.urlsafe_b64encode(packed).decode().rstrip("=")


def key_of_handle(handle: str, access: Access) -> CallRef | None:
    """Return None if the text is no handle, or was given to another credential."""
    try:
        packed = base64.urlsafe_b64decode(handle + "==")
        owner, session_id, turn, id = msgspec.json.decode(packed, type=tuple[str, str, _Turn, str])
    except ValueError:
        return None
    is_valid = id and owner == access.owner
    return CallRef(id=id, session_id=session_id, turn=turn) if is_valid else None


def _shortened(id: str) -> str:
    fits = utf8_size(id) <= _MAX_ID_BYTES and "\0" not in id
    return id if fits else hashlib.sha256(id.encode()).hexdigest()

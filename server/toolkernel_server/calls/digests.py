"""The hashes by which calls are recognised. Stores and tools keep them, so none may ever change."""

import hashlib
import posixpath

import msgspec

from toolkernel_server.calls.aliases import alias_for
from toolkernel_server.inputs.decoding import canonical

_encode = msgspec.json.Encoder().encode


def number(*parts: object) -> int:
    """Return a hash that fits a database's 64-bit integer."""
    return int.from_bytes(hashlib.sha256(_encode(parts)).digest()[:8], signed=True)


def text(*parts: object) -> str:
    """Return a hash that a tool can pass on to another service."""
    return hashlib.sha256(_encode(parts)).hexdigest()[:32]


def of_a_call(tool_name: str, input_json: str, caller_id: str, root: str, workspace: str) -> int:
    """Hash all that makes two calls the same, apart from their keys and their senders."""
    place = (root, posixpath.normpath(workspace))
    head = _encode((alias_for(tool_name), caller_id, place))
    return int.from_bytes(hashlib.sha256(head + canonical(input_json)).digest()[:8], signed=True)


def fingerprint(scope: str, session_id: str, sender: tuple[str, str], call_digest: int) -> int:
    """A call and its repeats have the same fingerprint."""
    return number(scope, session_id, sender, call_digest)

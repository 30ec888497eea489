"""Converts the calls of formats 1 to 5, which kept flags where a call now has its phase.

The old formats never change, and nor may what they are converted to. So this module names the
fields of both itself, and uses only the server's digests, which never change either.
"""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec

from toolkernel._shared.times import microseconds
from toolkernel_server.calls import digests
from toolkernel_server.store.sql.database import Conversion, Sql, for_rows

_LARGE_REQUEST_BYTES = 8192
_KEY = "scope, session_id, turn, id"
_KEPT_FIELDS = (
    *("tool_name", "created_at", "attempt", "started_at", "finished_at"),
    *("approval", "resolution", "erasure"),
)
# Nobody knows what an attempt began with. These leave it to the tool's present settings, except
# that the attempt is never known to be dead.
_UNKNOWN_SETTINGS = {"idempotent": True, "reconciler": None, "residence": "durable"}
_DOUBTS = {"lost": "lost", "timed_out": "lost", "cancelled": "cancelled"}
_WHILE_IN_DOUBT = microseconds(datetime(9000, 1, 1, tzinfo=UTC))
# Format 1 did not list a batch's members, so those that are unfinished stand for them.
_ADD_MEMBER = f"""
    INSERT INTO batch_members SELECT scope, ?, position, session_id, turn, id, 0 FROM calls
    WHERE ({_KEY}) = (?, ?, ?, ?)
        AND NOT EXISTS (SELECT 1 FROM batch_members WHERE ({_KEY}) = (?, ?, ?, ?) AND attached = 0)
"""


class _Context(msgspec.Struct):
    caller_id: str = ""
    workspace: str = ""


class _Request(msgspec.Struct):
    """These are the parts that the status and the labels need. The request stays as it is."""

    input_json: str
    context: _Context
    terms: dict[str, Any]
    redact: tuple[str, ...] = ()


_decode_request = msgspec.json.Decoder(_Request).decode


def _insert(sql: Sql, old_rows: Sequence[Any]) -> None:
    calls, large_requests, members = [], [], []
    for row in old_rows:
        key, plain = row[:4], row[4:-4]
        status_json, result, inline_request, large_request = row[-4:]
        old, request_json = msgspec.json.decode(status_json), large_request or inline_request
        request, size = _decode_request(request_json), len(request_json) + len(status_json)
        status = _status(key, old, request, size, is_finished=result is not None)
        if not large_request and size > _LARGE_REQUEST_BYTES:  # Format 1 kept it in the call's row.
            large_requests.append((*key, large_request := inline_request))
        if status["batch"] and result is None:
            members.append((status["batch"]["id"], *key, *key))
        call, parent = old["call"], status["parent"]
        labels = {name: call.get(name) for name in ("metadata", "repairs")}
        labels["caller_id"] = request.context.caller_id
        last_step = call.get("resolution", {}).get("resolved_at") or call.get("finished_at")
        kept_from = microseconds(datetime.fromisoformat(last_step or call["created_at"]))
        blobs = (_encode(status), _encode(labels), result, b"" if large_request else inline_request)
        derived = (
            parent and f"run:{parent['id']}",
            kept_from,
            *_for_repeats(key, plain[0], status),
        )
        calls.append((*key, *plain, *derived, *blobs))
    columns = f"{_KEY}, {_PLAIN_COLUMNS}, {_DERIVED_COLUMNS}, status, labels, result, request"
    for_rows(sql, f"INSERT INTO calls ({columns}) VALUES {{}}", calls)
    for_rows(sql, "INSERT INTO large_requests VALUES {}", large_requests)
    for member in members:
        sql.execute(_ADD_MEMBER, member)


def _status(
    key: Sequence[Any], old: dict[str, Any], request: _Request, size: int, *, is_finished: bool
) -> dict[str, Any]:
    *_, turn, id = key
    terms, grant = request.terms, request.terms.get("grant", {})
    # A plan's calls have the negative turns, and the ids RUN/TASK and RUN/TASK/undo.
    parent = {"kind": "run", "id": id.partition("/")[0], "cancels_it": id.count("/") < 2}
    call, context = old["call"], request.context
    place = (context.caller_id, grant.get("workspace_root", ""), context.workspace)
    digest = digests.of_a_call(call["tool_name"], request.input_json, *place)
    return {
        **{name: call.get(name) for name in _KEPT_FIELDS},
        **{name: old.get(name) for name in ("effect", "recoveries", "narrative")},
        "phase": None if is_finished else _phase(old),
        "sender": [grant.get("name", ""), grant.get("issuer", "")],
        "digest": None if call.get("erasure") else digest,
        "given_key": terms.get("idempotency_key") or digests.text(*key),
        "doubt": _DOUBTS.get(call["state"]) if old.get("effect") == "possible" else None,
        "request_size": size,
        "is_masked": bool(request.redact or any(terms.get("carried", {}).values())),
        "needs_secrets": terms.get("needs_secrets"),
        "batch": terms.get("batch"),
        "parent": parent if turn < 0 else None,
    }


def _for_repeats(key: Sequence[Any], position: int, status: dict[str, Any]) -> tuple[int, ...]:
    """Most callers wait, so an unfinished call is taken to have lost its caller to the upgrade."""
    digest, phase = status["digest"], status["phase"]
    fingerprint = digests.fingerprint(key[0], key[1], status["sender"], digest) if digest else 0
    bears = digest and (status["doubt"] or (phase and phase["type"] == "reconciling"))
    awaited = int(not status["parent"])
    return position, position, awaited, 0, fingerprint, _WHILE_IN_DOUBT if bears else 0


def _phase(old: dict[str, Any]) -> dict[str, Any]:
    call = old["call"]
    if call["state"] == "awaiting_approval":
        return {"type": "awaiting", "what": "decision", "deadline": call["approval"]["expires_at"]}
    if call["state"] != "running" and not old.get("loss"):
        until = old.get("not_before")
        return {"type": "backoff", "until": until} if until else {"type": "queued"}
    began = call["started_at"]
    running = {"type": "running", "attempt": call["attempt"], "deadline": began}
    running["settings"] = _UNKNOWN_SETTINGS
    if call["state"] == "running":
        return running
    return {"type": "reconciling", "lost": running, "lost_at": began, "lost_because": old["loss"]}


def _encode(fields: dict[str, Any]) -> bytes:
    """What is empty is left to its default."""
    return msgspec.json.encode({name: value for name, value in fields.items() if value})


_PLAIN_COLUMNS = (
    "position, tool_name, created_at, owner, inherited, state, finished, unresolved, revision, "
    "cancel_reason"
)
_DERIVED_COLUMNS = (
    "parent, kept_from, first_sibling, last_sibling, awaited, caller_lost, fingerprint, bears_until"
)

CONVERSION = Conversion(
    format=6,
    noun="calls",
    old_table="unconverted_calls",
    order="position",
    join=f"LEFT JOIN large_requests AS large USING ({_KEY})",
    size="length(status) + coalesce(length(result), 0) "
    "+ coalesce(length(large.request), length(old.request))",
    columns=f"{_KEY}, {_PLAIN_COLUMNS}, status, result, old.request, large.request",
    insert=_insert,
)

"""Asks a server for many different sums, and checks every answer."""

import json
import os
import time
from collections.abc import Sequence
from contextlib import closing
from itertools import pairwise

from google.protobuf.json_format import MessageToJson, Parse

from benchmarks.measure import require
from benchmarks.servers import Server
from benchmarks.wire import GrpcConnection, Measurement, messages_in, post_all
from toolkernel.v1 import kernel_pb2 as pb
from toolkernel.v1.call_pb2 import OUTCOME_SUCCESS, CallRef, ToolCall
from toolkernel.v1.event_pb2 import EVENT_KIND_TOOL_COMPLETED, EVENT_KIND_TOOL_STARTED

IN_FLIGHT = 32
SESSIONS = [f"session-{number}" for number in range(100)]
TOKEN = "a-token-for-the-benchmark"  # Always sent, so that every server gets the same bytes.

_A_SUCCESS = [EVENT_KIND_TOOL_STARTED, EVENT_KIND_TOOL_COMPLETED]
_CREDENTIAL = {"authorization": f"Bearer {TOKEN}"}
_KEYS_CHECKED = 50
_SERVICE = "toolkernel.v1.KernelService"


def rate(run: Measurement) -> float:
    return len(run.replies) / run.seconds


def echo(server: Server, count: int, in_flight: int = IN_FLIGHT) -> Measurement:
    requests = _singly(new_calls("add", count))
    with closing(_connect(server)) as connection:
        run = connection.run("bench.Echo/Echo", requests, in_flight)
    require([*messages_in(b"".join(run.replies))] == requests, "the echo is wrong")
    return run


def execute(
    server: Server, tool_name: str, count: int, in_flight: int = IN_FLIGHT, token: str = TOKEN
) -> Measurement:
    calls = new_calls(tool_name, count)
    with closing(_connect(server, token)) as connection:
        run = connection.run(f"{_SERVICE}/Execute", _singly(calls), in_flight)
    _check_singles(calls, run)
    return run


def execute_rate(server: Server, tool_name: str, count: int) -> float:
    return rate(execute(server, tool_name, count))


def document_rate(server: Server, count: int) -> float:
    """Each call has 2 KB of input, and 8 KB of output."""
    calls, texts = new_calls("quadruple", count), [os.urandom(1000).hex() for _ in range(count)]
    for call, text in zip(calls, texts, strict=True):
        call.input_json = json.dumps({"text": text})
    with closing(_connect(server)) as connection:
        run = connection.run(f"{_SERVICE}/Execute", _singly(calls), IN_FLIGHT)
    replies = map(pb.ExecuteResponse.FromString, messages_in(b"".join(run.replies)))
    require([r.result.content for r in replies] == [4 * t for t in texts], "an output is wrong")
    return rate(run)


def batch_rate(server: Server, size: int, count: int) -> float:
    """In calls a second. A batch is one turn's calls, so they share a session."""
    calls = new_calls("add", max(1, count // size) * size, size)
    requests = [
        pb.ExecuteBatchRequest(calls=calls[start : start + size]).SerializeToString()
        for start in range(0, len(calls), size)
    ]
    with closing(_connect(server)) as connection:
        run = connection.run(f"{_SERVICE}/ExecuteBatch", requests, IN_FLIGHT)
    items: list[pb.BatchItem] = []
    for reply in run.replies:
        parts = map(pb.ExecuteBatchResponse.FromString, messages_in(reply))
        items += sorted((item for part in parts for item in part.items), key=lambda i: i.index)
    _check(calls, items)
    return len(calls) / run.seconds


def watched_rate(server: Server, count: int) -> float:
    """With a watcher on each session, and until each has had all of its events."""
    calls = new_calls("add", count)
    with closing(_connect(server)) as connection:
        watches = [
            connection.open(
                f"{_SERVICE}/WatchEvents", pb.WatchEventsRequest(session_id=s).SerializeToString()
            )
            for s in SESSIONS
        ]
        while not all(connection.bodies[watch] for watch in watches):
            connection.pump()
        run = connection.run(f"{_SERVICE}/Execute", _singly(calls), IN_FLIGHT)
        calls_ended = time.perf_counter()
        # Counted by their ids, two for each call, because parsing them would be on the clock.
        for number, watch in enumerate(watches):
            while connection.bodies[watch].count(b"call_") < 2 * len(calls[number :: len(watches)]):
                connection.pump()
        seconds = run.seconds + time.perf_counter() - calls_ended
    _check_singles(calls, run)
    for number, watch in enumerate(watches):
        parts = map(pb.WatchEventsResponse.FromString, messages_in(connection.bodies[watch]))
        events = [event for part in parts for event in part.events]
        kinds: dict[str, list[int]] = {call.id: [] for call in calls[number :: len(watches)]}
        for event in events:
            kinds.setdefault(event.call.id, []).append(event.kind)
        in_order = all(one.sequence < next.sequence for one, next in pairwise(events))
        require(in_order and all(k == _A_SUCCESS for k in kinds.values()), "a watch is wrong")
    return count / seconds


def connect_json(server: Server, count: int) -> Measurement:
    calls = new_calls("add", count)
    requests = [MessageToJson(pb.ExecuteRequest(call=c), indent=None).encode() for c in calls]
    run = _post_executes(server, "application/json", requests)
    _check(calls, [Parse(reply, pb.ExecuteResponse()) for reply in run.replies])
    return run


def connect_binary(server: Server, count: int) -> Measurement:
    calls = new_calls("add", count)
    run = _post_executes(server, "application/proto", _singly(calls))
    _check(calls, [*map(pb.ExecuteResponse.FromString, run.replies)])
    return run


def mcp_peer(server: Server, count: int) -> Measurement:
    return _call_over_mcp(server.address, new_calls("add", count))


def mcp(server: Server, count: int, *, wants_progress: bool = False) -> Measurement:
    """Afterwards it asks for the calls by their keys, to see that the keys were used."""
    calls = new_calls("add", count)
    run = _call_over_mcp(server.http_address, calls, wants_progress=wants_progress)
    sample = calls[:: max(1, count // _KEYS_CHECKED)]
    refs = [CallRef(id=call.id, session_id=call.session_id) for call in sample]
    requests = [pb.GetCallRequest(call=ref).SerializeToString() for ref in refs]
    with closing(_connect(server)) as connection:
        replies = connection.run(f"{_SERVICE}/GetCall", requests, IN_FLIGHT).replies
    stored = [pb.GetCallResponse.FromString(each) for each in messages_in(b"".join(replies))]
    require([each.call.id for each in stored] == [ref.id for ref in refs], "a key was not stored")
    return run


def _call_over_mcp(
    address: str, calls: Sequence[ToolCall], *, wants_progress: bool = False
) -> Measurement:
    version = "2026-07-28"
    requests = []
    for number, call in enumerate(calls):
        meta = {
            "io.modelcontextprotocol/protocolVersion": version,
            "io.modelcontextprotocol/clientCapabilities": {},
            "toolkernel/idempotencyKey": call.id,
            "toolkernel/sessionId": call.session_id,
            **({"progressToken": number} if wants_progress else {}),
        }
        params = {"name": "add", "arguments": _input(number), "_meta": meta}
        request = {"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params}
        requests.append(json.dumps(request).encode())
    headers = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
    headers |= {"mcp-protocol-version": version, "mcp-method": "tools/call", "mcp-name": "add"}
    run = post_all(address, "/mcp", headers | _CREDENTIAL, requests, IN_FLIGHT)
    replies = [json.loads(reply) for reply in run.replies]
    got = [(r["id"], r["result"].get("isError"), r["result"]["content"]) for r in replies]
    right = [(n, False, [{"type": "text", "text": str(_sum(n))}]) for n in range(len(calls))]
    require(got == right, "the MCP server is wrong")
    return run


def _post_executes(server: Server, content_type: str, requests: Sequence[bytes]) -> Measurement:
    headers = {"content-type": content_type, **_CREDENTIAL}
    return post_all(server.http_address, f"/{_SERVICE}/Execute", headers, requests, IN_FLIGHT)


def _connect(server: Server, token: str = TOKEN) -> GrpcConnection:
    return GrpcConnection(server.address, {"authorization": f"Bearer {token}"})


def _input(number: int) -> dict[str, int]:
    return {"a": 2, "b": number}


def _sum(number: int) -> int:
    return sum(_input(number).values())


def new_calls(tool_name: str, count: int, in_a_row: int = 1) -> list[ToolCall]:
    """Their ids are random, as a model provider's are, and they take turns at the sessions."""
    return [
        ToolCall(
            id=f"call_{os.urandom(12).hex()}",
            session_id=SESSIONS[number // in_a_row % len(SESSIONS)],
            tool_name=tool_name,
            input_json=json.dumps(_input(number)),
        )
        for number in range(count)
    ]


def _singly(calls: Sequence[ToolCall]) -> list[bytes]:
    return [pb.ExecuteRequest(call=call).SerializeToString() for call in calls]


def _check_singles(calls: Sequence[ToolCall], run: Measurement) -> None:
    _check(calls, [*map(pb.ExecuteResponse.FromString, messages_in(b"".join(run.replies)))])


def _check(calls: Sequence[ToolCall], replies: Sequence[pb.ExecuteResponse | pb.BatchItem]) -> None:
    got = [(r.call.id, r.replayed, r.result.outcome, r.result.content) for r in replies]
    right = [(call.id, False, OUTCOME_SUCCESS, str(_sum(n))) for n, call in enumerate(calls)]
    require(got == right, f"{len(set(got) & set(right))} of {len(calls)} results are right")

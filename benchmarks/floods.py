"""Loads for `isolation.py` that no client of ours would send, so they go straight to the ports."""

import json
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
import httpx2
import jwt

from benchmarks import dense
from benchmarks.measure import Scale, require
from benchmarks.servers import Server
from toolkernel import Client
from toolkernel.v1 import kernel_pb2 as pb
from toolkernel.v1.call_pb2 import OUTCOME_SUCCESS, CallRef, ToolCall
from toolkernel.v1.event_pb2 import EVENT_KIND_TOOL_COMPLETED
from toolkernel.v1.kernel_pb2_grpc import KernelServiceStub

JWT_SECRET = "not a secret, and long enough for HMAC"

_NOISY = (("authorization", "Bearer noisy"),)
_SERVICE = "/toolkernel.v1.KernelService"
_AT_ONCE, _WAVE = 8, 500


def _send_batch(channel: grpc.Channel, data: bytes, **options: Any) -> list[pb.BatchItem]:
    send = channel.unary_stream(
        f"{_SERVICE}/ExecuteBatch", bytes, pb.ExecuteBatchResponse.FromString
    )
    return [item for part in send(data, metadata=_NOISY, **options) for item in part.items]


def _at_once(scale: Scale, send: Callable[[], bool], complaint: str) -> None:
    with ThreadPoolExecutor(count := scale.of(_AT_ONCE, 1)) as threads:
        require(all(threads.map(lambda _: send(), range(count))), complaint)


def _dense_structs(server: Server, scale: Scale) -> None:
    with grpc.insecure_channel(server.address) as channel:
        items = _send_batch(channel, dense.batch_of_empty_lists(10, scale.of(600_000)))
    require([each.result.outcome for each in items] == [OUTCOME_SUCCESS] * 10, "a call failed")


def _countless_fields(server: Server, scale: Scale) -> None:
    def is_refused(data: bytes, **options: Any) -> bool:
        try:
            _send_batch(channel, data, **options)
        except grpc.RpcError as error:
            return "too many fields" in str(error)
        return False

    calls = dense.batch_of_tiny_calls(scale.of(7_000_000))
    keys = dense.batch_with_metadata_keys(scale.of(3_000_000, 110_000))
    gzip = grpc.Compression.Gzip
    with grpc.insecure_channel(server.address) as channel:
        _at_once(scale, lambda: is_refused(calls), "tiny calls were parsed")
        _at_once(scale, lambda: is_refused(calls, compression=gzip), "tiny calls were parsed")
        _at_once(scale, lambda: is_refused(keys), "the keys were parsed")


def _dense_json(server: Server, scale: Scale) -> None:
    """Each body has nearly as many values, or escapes, as its route takes."""
    many: list[Any] = [{}] * scale.of(124_000)
    meta = {"io.modelcontextprotocol/protocolVersion": "2026-07-28"}
    params = {"name": "ignore", "arguments": {"many": many}}
    params["_meta"] = meta | {"io.modelcontextprotocol/clientCapabilities": {}}
    url = f"http://{server.http_address}"
    headers = dict(_NOISY) | {"accept": "application/json, text/event-stream", "origin": url}
    headers |= {"mcp-protocol-version": "2026-07-28", "mcp-method": "tools/call"}
    headers |= {"mcp-name": "ignore", "content-type": "application/json"}
    view = pb.RecordModelViewRequest(session_id="s", payload=json.dumps(many * 2).encode())

    def post(route: str, body: object, status: int, media_type: str = "application/json") -> None:
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        options: dict[str, Any] = {"content": data, "headers": {"content-type": media_type}}
        _at_once(scale, lambda: http.post(route, **options).status_code == status, route)

    with httpx2.Client(base_url=url, headers=headers, timeout=600, trust_env=False) as http:
        post("/mcp", {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}, 200)
        post("/ag-ui", {"threadId": "t", "runId": "r", "messages": [], "tools": many}, 400)
        post(f"{_SERVICE}/ExecuteBatch", {"calls": many}, 400)
        post(f"{_SERVICE}/RecordModelView", view.SerializeToString(), 200, "application/proto")
        form = b"name=" + b"%41" * scale.of(2_000_000)
        post("/cancel", form, 400, "application/x-www-form-urlencoded")


def parsing(server: Server, scale: Scale) -> None:
    """This one needs the HTTP port."""
    _countless_fields(server, scale)
    _dense_json(server, scale)


def _unread_replies(server: Server, scale: Scale) -> None:
    watch = pb.WatchEventsRequest(kinds=[EVENT_KIND_TOOL_COMPLETED])
    get = pb.GetCallRequest(call=CallRef(id="large")).SerializeToString()
    with (
        grpc.insecure_channel(server.address, dense.NO_READ_AHEAD) as channel,
        Client(server.address, token="noisy") as noisy,
    ):
        stub, count = KernelServiceStub(channel), scale.of(3000)
        stuck = [stub.WatchEvents(watch, metadata=_NOISY) for _ in range(count)]
        require(not any(next(each).events for each in stuck), "a watch did not begin")
        require(noisy.execute("produce", {"size": 200_000}, id="large").is_success, "it failed")
        time.sleep(pause := scale.of(4000, 100) / 1000)
        # Taken as a stream, a reply is not read until we ask for it.
        ask = channel.unary_stream(f"{_SERVICE}/GetCall", bytes, bytes)
        stuck += [ask(get, metadata=_NOISY) for _ in range(count)]
        time.sleep(pause)


def _in_waves(stub: KernelServiceStub, count: int, start: Callable[[], Any]) -> list[Any]:
    """Open so many RPCs. gRPC takes them in order, so one more shows when a wave is in."""
    opened: list[Any] = []
    while left := count - len(opened):
        opened += [start() for _ in range(min(left, _WAVE))]
        stub.GetCaller(pb.GetCallerRequest(), metadata=_NOISY)
    return opened


def _open_requests(server: Server, scale: Scale) -> None:
    request = pb.ExecuteRequest(call=ToolCall(tool_name="block", session_id="s"))
    with grpc.insecure_channel(server.address) as channel:
        stub, count = KernelServiceStub(channel), scale.of(20_000)
        sent = _in_waves(stub, count, lambda: stub.Execute.future(request, metadata=_NOISY))
        stub.Cancel(pb.CancelRequest(session_id="s", turn=0), metadata=_NOISY)
        codes = Counter(each.code().name for each in sent)
    require(codes.keys() <= {"OK", "RESOURCE_EXHAUSTED"}, f"the requests ended with {codes}")


def _cancelled_masking(server: Server, scale: Scale) -> None:
    """Each watch has a large input masked on a thread, and goes away before that is done."""
    watch = pb.WatchEventsRequest(after_sequence=0, call_id="masked")
    with (
        grpc.insecure_channel(server.address) as channel,
        Client(server.address, token="noisy") as noisy,
    ):
        result = noisy.execute("hide", {"items": [1] * scale.of(900_000)}, id="masked")
        require(result.is_success, "the masked call failed")
        for _ in range(10):
            events = KernelServiceStub(channel).WatchEvents(watch, metadata=_NOISY)
            time.sleep(0.05)
            events.cancel()
        time.sleep(scale.of(3000, 100) / 1000)


def _passing_scopes(server: Server, scale: Scale) -> None:
    """Each scope comes with a JWT, makes one call, and goes."""
    request = pb.ExecuteRequest(call=ToolCall(tool_name="ignore"))

    def visit(number: int) -> bool:
        claims = {"iss": "bench", "aud": "bench", "sub": f"scope-{number}", "exp": 2**33}
        metadata = (("authorization", f"Bearer {jwt.encode(claims, JWT_SECRET)}"),)
        return bool(stub.Execute(request, metadata=metadata).result.outcome == OUTCOME_SUCCESS)

    with grpc.insecure_channel(server.address) as channel, ThreadPoolExecutor(32) as threads:
        stub = KernelServiceStub(channel)
        require(all(threads.map(visit, range(scale.of(100_000)))), "a call failed")


LOADS: dict[str, Callable[[Server, Scale], None]] = {
    "ten Structs of 600,000 empty lists": _dense_structs,
    "millions of fields, and dense JSON": parsing,
    "3,000 watches and 3,000 replies, unread": _unread_replies,
    "ten cancels of masking on a thread": _cancelled_masking,
    "100,000 scopes that come and go": _passing_scopes,
    "20,000 open RPCs, then cancelled": _open_requests,
}

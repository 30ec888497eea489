"""Scoped. The RPCs come from the server's own reflection, so that a new one cannot escape."""

from contextlib import closing
from itertools import islice, product

import grpc
import pytest
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from tests.support.browser import Browser
from tests.support.calls import Session
from tests.support.mcp_clients import ERAS, RawHttp, keyed
from tests.support.protos import ROLES, documented_roles
from tests.support.servers import Server, rule, token
from toolkernel import RefusedError
from toolkernel.v1.call_pb2 import EFFECT_NONE
from toolkernel.v1.kernel_pb2 import Turn
from toolkernel_server.transports.http.console.routes import Console

MARK = b"only-for-acme"
TURN = 1_234_567
ALLOWED = documented_roles() | {"ListScopes": [], "Reload": []}  # These two need all_scopes.
# Whatever any role may call shows a tenant's data, unless it is named here.
READS = {name for name in ALLOWED if ALLOWED[name] == ROLES} - {"GetCaller", "WatchTools"}
Code = grpc.StatusCode


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    config = token("acme", roles=ROLES) + token("rival", "rival", roles=ROLES)
    config += "".join(token(role, "spare", roles=[role]) for role in ROLES)
    config += token("root", "spare", roles=ROLES[1:], all_scopes=True)
    config += rule('tool == "charge"', "approve")
    server = Server(tmp_path_factory.mktemp("scoped"), config, http=True)
    yield server.start()
    server.close()


@pytest.fixture(scope="module")
def ids(server):
    """Of acme's things, by the name of the field that takes each."""
    acme, mark = Session(server.client(token="acme"), "s"), MARK.decode()
    artifact = acme.execute("save", {"data": mark}).artifacts[0]
    acme.client.submit(
        acme.call("charge", {"name": mark}, id="c", metadata={"k": mark}), wait=False
    )
    acme.client.record_model_view(MARK, session_id="s", turn=0, part=mark)
    tasks = [{"id": mark, "tool_name": "echo"}, {"id": "ask", "tool_name": "charge"}]
    acme.execute("die", id="lost")
    acme.execute("echo", turn=TURN)
    acme.execute("sh", {"script": f"echo {mark}"}, id="printed")
    plan = {"id": mark, "tasks": tasks, "edges": [{"source": mark, "target": "ask"}]}
    acme.client.plans.run(plan, run_id="r", checkpoint_interval=1, through_approvals=False)
    return {"run_id": "r", "ReadArtifactRequest.id": artifact.id, "id": "c", "session_id": "s"}


def mark_of(rpc):
    """An overview has no text but the names of the tools that were called, and turns have none."""
    marks = {"GetOverview": b"charge", "ListTurns": Turn(number=TURN).SerializeToString()}
    return marks.get(rpc, MARK)


def methods(server):
    class Signing(grpc.StreamStreamClientInterceptor):
        def intercept_stream_stream(self, proceed, details, requests):
            return proceed(details._replace(metadata=[("authorization", "Bearer acme")]), requests)

    database = ProtoReflectionDescriptorDatabase(
        grpc.intercept_channel(server.channel(), Signing())
    )
    pool, ours = DescriptorPool(database), [s for s in database.get_services() if s[:5] != "grpc."]
    return [method for name in ours for method in pool.FindServiceByName(name).methods]


def aimed_at(ids, message):
    """Fill in every field that can name one of acme's things."""
    values = {"tool_name": "", "stop_at_end": True, "after_sequence": 0, "decision": 1, **ids}
    for field in message.DESCRIPTOR.fields:
        value = values.get(f"{message.DESCRIPTOR.name}.{field.name}", values.get(field.name))
        if field.name == "call":
            aimed_at(ids, message.call)
        elif value is not None:
            setattr(message, field.name, value)
    if message.DESCRIPTOR.name == "ToolCall":
        message.tool_name = "echo"
    if message.DESCRIPTOR.name == "ExecuteEachRequest":
        aimed_at(ids, message.requests.add().request)
    if message.DESCRIPTOR.name == "RunPlanRequest":
        message.plan.tasks.add(id="own", tool_name="echo")
    if message.DESCRIPTOR.name in ("CancelRequest", "WatchEventsRequest"):
        message.ClearField("call")
    if message.DESCRIPTOR.name == "ResolveRequest":
        message.call.id, message.effect = "lost", EFFECT_NONE
    if message.DESCRIPTOR.name == "ReadOutputRequest":
        message.call.id = "printed"
    if message.DESCRIPTOR.name in ("DisableToolRequest", "EnableToolRequest", "GetToolRequest"):
        message.tool_name = "charge"
    if message.DESCRIPTOR.name == "ListRunsRequest":
        message.session_id = ""
    return message


def attempt(server, method, ids, who, scope=""):
    """The status, and all the bytes that came back."""
    request, transport = (
        aimed_at(ids, GetMessageClass(method.input_type)()),
        server.transport(who, scope),
    )
    try:
        if method.server_streaming:
            never_ends = method.name == "WatchTools"
            with closing(transport.stream(method.name, request, 20)) as stream:
                responses = list(islice(stream, 1 if never_ends else None))
        else:
            responses = [transport.unary(method.name, request, 20)]
    except RefusedError as error:
        return Code[error.code], str(error).encode()
    return Code.OK, b"".join(response.SerializeToString() for response in responses)


def test_every_rpc_needs_a_credential_and_the_right_role(server, ids, each_transport):
    found = methods(server)
    assert len(found) >= 30
    for method in found:
        for who in (None, "unknown"):
            assert attempt(server, method, ids, who)[0] is Code.UNAUTHENTICATED, method.name
        let_in = [
            r for r in ROLES if attempt(server, method, ids, r)[0] is not Code.PERMISSION_DENIED
        ]
        assert let_in == ALLOWED[method.name], method.name


def test_no_rpc_shows_or_touches_another_tenants_data(server, ids, each_transport):
    def acmes_view():
        reads = [m for m in methods(server) if m.name in {*READS, "WatchEvents"} - {"ListTools"}]
        return {method.name: attempt(server, method, ids, "acme")[1] for method in reads}

    before = acmes_view()
    assert [name for name, seen in before.items() if mark_of(name) not in seen] == [
        "ListCheckpoints"
    ]  # The ids do aim true.
    for method in methods(server)[::-1] * 2:  # Before it has its own under those ids, and after.
        code, seen = attempt(server, method, ids, "rival")
        assert MARK not in seen, method.name
        assert mark_of(method.name) not in seen
        assert code is not Code.ALREADY_EXISTS and b"already recorded" not in seen, method.name
    after = acmes_view()
    assert {name: len(seen) for name, seen in after.items()} == {
        n: len(s) for n, s in before.items()
    }
    acme = Session(server.client(token="acme"), "s")
    assert acme.get().call.state == "awaiting_approval"
    assert not acme.get("lost").call.resolution
    assert not acme.client.get_tool("charge").switches


@pytest.mark.slow
def test_only_a_credential_with_all_scopes_picks_its_scope(server, ids, each_transport):
    for method in methods(server):
        for who, scope in (("rival", "acme"), ("acme", "acme")):
            assert attempt(server, method, ids, who, scope)[0] is Code.PERMISSION_DENIED
        if method.name in READS - {"ListTools", "ListCheckpoints"}:
            assert mark_of(method.name) in attempt(server, method, ids, "root", "acme")[1], (
                method.name
            )
            assert mark_of(method.name) not in attempt(server, method, ids, "root", "rival")[1], (
                method.name
            )
            assert mark_of(method.name) not in attempt(server, method, ids, "root")[1], method.name
        if ALLOWED[method.name] == ["execute"]:
            assert attempt(server, method, ids, "root", "acme")[0] is Code.PERMISSION_DENIED
    assert server.client(token="root").list_scopes() == ["acme", "rival", "spare"]


@pytest.mark.slow
def test_no_route_of_the_console_shows_or_touches_another_tenants_data(server, ids):
    paths = {path: methods[0] for path, (methods, _) in Console(None).routes().items()}
    fields = {"decision": "approve", "effect": "none", "confirm": "yes"}
    targets = ["c", "lost", "printed", "s", "r", ids["ReadArtifactRequest.id"]]

    def seen(who, method, **more):
        browser = Browser(server, who)
        for path, id in product([path for path in paths if paths[path] == method], targets):
            query = {"id": id, "session": "s", "name": "charge", **more}
            query |= {"part": MARK.decode()} if path == "/view" else {}
            if "sign-" not in path and "assets" not in path:
                response = browser.request(method, path, params=query, data=fields)
                yield path, response

    def showing_the_mark(who, **more):
        return {path for path, response in seen(who, "GET", **more) if MARK in response.content}

    # The ids do aim true.
    aimed = {"/", "/call", "/session", "/view", "/plans", "/run", "/ledger", "/artifact"}
    aimed |= {"/output", "/calls", "/tool"}
    assert showing_the_mark("root", scope="acme") == showing_the_mark("acme") == aimed
    assert showing_the_mark("rival") == showing_the_mark("root") == set()
    for method in ("GET", "POST"):
        assert {each.status_code for _, each in seen(None, method)} == {401}
        assert {each.status_code for _, each in seen("rival", method, scope="acme")} == {403}
    assert all(MARK not in response.content for _, response in seen("rival", "POST"))
    acme = Session(server.client(token="acme"), "s")
    assert acme.get().call.state == acme.client.plans.get("r").state == "awaiting_approval"
    assert not acme.get("lost").call.resolution and not acme.client.get_tool("charge").switches


def test_mcp_and_ag_ui_refuse_a_scope(server):
    for path in ("/mcp", "/ag-ui", "/ag-ui/cancel"):
        assert server.http("rival", "acme").post(path, json={}).status_code == 403


@pytest.mark.parametrize("era", ERAS)
def test_mcp_needs_the_role_and_keeps_to_its_tenant(server, ids, era):
    assert server.http().post("/mcp", json={}).status_code == 401
    refused = RawHttp(server, era, "watch").call("echo")["error"]
    assert refused["data"]["code"] == "PERMISSION_DENIED"

    rival, acmes_key = RawHttp(server, era, "rival"), keyed(ids["session_id"], ids["id"])
    answer = rival.call("echo", meta=acmes_key)
    assert "result" in answer
    assert MARK.decode() not in str(answer)
    rival.notify("notifications/cancelled", {"requestId": 1, "_meta": acmes_key})
    assert Session(server.client(token="acme"), "s").get().call.state == "awaiting_approval"


def test_health_needs_no_credential_and_reflection_does(server):
    assert next(server.health()) == "SERVING"
    assert [server.http().get(path).status_code for path in ("/healthz", "/readyz")] == [200, 200]
    with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
        ProtoReflectionDescriptorDatabase(server.channel()).get_services()

"""What goes into a store that later releases must open, and how it is read back.

After adding a migration, keep a store of the new format too:
    python -m tests.compatibility.stores tests/compatibility/format_N
"""

import json
import re
import sys
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from google.protobuf.json_format import MessageToDict

from tests.support.servers import Server, executor
from toolkernel import ExecutionContext, ToolCall
from toolkernel.v1 import kernel_pb2, plan_pb2
from toolkernel.v1.call_pb2 import CallRef
from toolkernel.v1.plan_pb2_grpc import PlanServiceStub

CONTEXT = ExecutionContext(session_id="s", turn=1, caller_id="me", tags={"k": "v"})
ENDED = [
    ToolCall.of("echo", {"value": [2**70], "password": "hunter2"}, id="big", metadata={"é": "ü"}),
    ToolCall.of("echo", {"value": "[1]"}, id="repaired"),
    ToolCall.of("echo", "{", id="invalid"),
    ToolCall.of("produce", id="artifacts"),
    ToolCall.of("fail", id="retried"),
]
_RUNS = {"ended": "echo", "paused": "guarded"}


def server_on(fixture, directory, retention=3_000_000_000, **options):
    config = (fixture / "config.toml").read_text() + executor("python", module=fixture / "tools.py")
    (directory / "narrow").mkdir(exist_ok=True)
    return Server(directory, config, test_tools=False, retention=retention, **options)


def fill(server):
    kernel = server.client(token="acme")
    kernel.execute_batch(ENDED, context=CONTEXT, max_concurrency=1)
    for id, decision in (("approved", "approve"), ("denied", "deny"), ("paused", None)):
        kernel.submit(call := ToolCall.of("guarded", id=id), through_approvals=False)
        if decision:
            kernel.decide(id, decision, actor="support", reason="checked")
            kernel.submit(call)
    kernel.cancel("overtaken", reason="too late")
    kernel.submit(call := ToolCall.of("guarded", id="cancelled"), through_approvals=False)
    kernel.cancel(call.id, reason="no longer needed")
    kernel.submit(call)
    kernel.record_model_view({"messages": []}, session_id="s", turn=2)
    kernel.execute("echo", {"value": [], "password": "long " * 2000}, id="large")
    kernel.execute("recite", id="recited")
    for run_id in _RUNS:
        run_plan(kernel, run_id)
    operate(server.client(token="acme"))
    server.client(token="other").execute("echo", {"value": []}, id="big")
    for name in ("hang", "hang_harmlessly"):
        kernel.submit(ToolCall.of(name, id=name), wait=False)
    narrow = server.client(token="narrow")
    for id, session_id in (("hang_first", "first"), ("hang_behind", "")):
        call = ToolCall.of("hang_in_line", id=id, session_id=session_id)
        narrow.submit(call, secrets={"key": "abc"}, wait=False)


def operate(kernel):
    kernel.execute("hang", id="timed_out", timeout=0.01, session_id="in doubt")
    kernel.execute("hang", id="held", session_id="in doubt")
    kernel.execute("hang", id="resolved", timeout=0.01, context=ExecutionContext(caller_id="other"))
    kernel.resolve("resolved", "applied", output={"n": 2**70}, reason="checked", actor="support")
    kernel.execute("produce", id="erased", session_id="gone")
    kernel.delete_session("gone")
    kernel.disable_tool("fail", reason="it is broken")


def leave_a_watermark(server):
    kernel = server.client(token="other")
    kernel.execute("echo", {"value": []}, id="pruned")
    while kernel.list_calls().calls:
        pass


def run_plan(kernel, run_id, through_approvals=False):
    last = _RUNS[run_id]
    first = {"id": "a", "tool_name": "echo", "input_from": {"value": "context.numbers"}}
    second = {"id": "b", "tool_name": last, "input": {"value": []} if last == "echo" else {}}
    plan = {"tasks": [first, second], "edges": [{"from": "a", "to": "b", "guard": "true"}]}
    options = {"facts": {"numbers": [1]}, "checkpoint_interval": 1}
    return kernel.plans.run(plan, run_id=run_id, through_approvals=through_approvals, **options)


def answers(server, scope):
    """All that the RPCs show of a scope, less the calls that a restart ends."""
    kernel, plans = server.stub(), PlanServiceStub(server.channel())

    def ask(rpc, request):
        answer = rpc(request, metadata=[("authorization", f"Bearer {scope}")])
        parts = [answer] if hasattr(answer, "DESCRIPTOR") else answer
        return [MessageToDict(part, preserving_proto_field_name=True) for part in parts]

    found = {}
    log = ask(kernel.WatchEvents, kernel_pb2.WatchEventsRequest(after_sequence=0, stop_at_end=True))
    events = [event for part in log for event in part.get("events", ())]
    found["events"] = [each for each in events if "hang" not in each["call"]["id"]]
    for call in (event["call"] for event in found["events"]):
        ref = CallRef(id=call["id"], session_id=call.get("session_id"), turn=call.get("turn"))
        found[f"call {ref.id}"] = ask(kernel.GetCall, kernel_pb2.GetCallRequest(call=ref))
    found["views"] = ask(kernel.ListModelViews, kernel_pb2.ListModelViewsRequest(session_id="s"))
    for id in sorted(set(re.findall(r'"(art_\w+)"', json.dumps(found)))):
        found[id] = ask(kernel.ReadArtifact, kernel_pb2.ReadArtifactRequest(id=id))
    for id in _RUNS if scope == "acme" else ():
        found[f"run {id}"] = [
            *ask(plans.GetRun, plan_pb2.GetRunRequest(run_id=id, with_edges=True)),
            *ask(plans.ReadLedger, plan_pb2.ReadLedgerRequest(run_id=id)),
            *ask(plans.ListCheckpoints, plan_pb2.ListCheckpointsRequest(run_id=id)),
        ]
    return found


def make(fixture):
    """The directory must have tools.py and config.toml. It gains the store and its answers."""
    with TemporaryDirectory() as directory:
        with closing(server_on(fixture, Path(directory), retention=0.1).start()) as server:
            leave_a_watermark(server)
        with closing(server_on(fixture, Path(directory), env={"HANG": "600"}).start()) as server:
            fill(server)
            recorded = {scope: answers(server, scope) for scope in ("acme", "other")}
        # `store backup` would mark the copy, whose unfinished work would then be stopped.
        server.sql(f"VACUUM INTO '{fixture / 'store.sqlite'}'")
    (fixture / "answers.json").write_text(json.dumps(recorded, indent=1) + "\n")


if __name__ == "__main__":
    make(Path(sys.argv[1]).absolute())

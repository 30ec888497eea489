"""Asks for all that another credential can get: by each RPC, by MCP, by AG-UI and on each page.

A probe has the name of its RPC, and yields the requests to send. They run in this file's order.
"""

import html
import json
import re
from base64 import b64encode
from contextlib import closing
from itertools import islice
from urllib.parse import urlsplit

from google.protobuf.json_format import MessageToDict, ParseDict

from tests.security.leaks.planting import UPSTREAM_TOOLS
from tests.support.browser import Browser
from tests.support.mcp_clients import MODERN, RawHttp, keyed
from toolkernel import KernelError
from toolkernel._shared import plan_wire, wire
from toolkernel._shared.plan_documents import plan_from
from toolkernel.v1 import call_pb2, event_pb2
from toolkernel_server.api.rpcs import OPERATIONS

_NEED_ALL_SCOPES = ("Reload", "ListScopes", "GetTool")


def _ref(call):
    return {"id": call.id, "session_id": call.session_id, "turn": call.turn}


class Probes:
    def __init__(self, server, planted):
        self.answers = {name: [] for name in OPERATIONS}
        self.refusals = []
        self._planted = planted
        self._transports = {name: server.transport(name) for name in ("colleague", "root")}

    def send(self, name):
        operation = OPERATIONS[name]
        transport = self._transports["root" if name in _NEED_ALL_SCOPES else "colleague"]
        for fields in getattr(self, name)():
            request = ParseDict(fields, operation.request_type())
            try:
                if not operation.is_streaming:
                    self.answers[name].append(transport.unary(name, request))
                    continue
                with closing(transport.stream(name, request)) as responses:
                    self.answers[name] += islice(responses, 1 if name == "WatchTools" else None)
            except KernelError as error:
                self.refusals.append(f"{name}: {error}")

    def _calls(self):
        return self._planted.agent.list_calls(page_size=1000).calls

    def _resent(self):
        """Resending is how a colleague that knows a call's input gets at its result."""
        for call, context in self._planted.calls:
            if call.id != "ask":
                wire.write_call(sent := call_pb2.ToolCall(), call)
                wire.write_context(within := call_pb2.ExecutionContext(), context)
                yield {"call": MessageToDict(sent), "context": MessageToDict(within)}

    def _own(self, id, tool, input, session_id="s"):
        call = {"id": id, "session_id": session_id, "tool_name": tool}
        return {"call": call | {"input_json": json.dumps(input)}, "context": {"caller_id": "ann"}}

    def _repeats(self):
        yield self._own("same order", "once", {"order": "1", "accounts": {}})
        yield self._own("other accounts", "once", {"order": "2", "accounts": {}})

    def _runs(self):
        return ({"run_id": id} for id in self._planted.runs)

    def Preview(self):
        return self._repeats()

    def Execute(self):
        yield from [*self._resent(), *self._repeats()]
        for call, _ in self._planted.calls:
            if call.id.endswith(("well", "large", "fail")):
                yield self._own(
                    f"read {call.id}", "read_result", {"call_id": call.id}, call.session_id
                )

    def ExecuteBatch(self):
        return ({"calls": [each["call"]], "context": each["context"]} for each in self._resent())

    def ExecuteEach(self):
        taken = self._own("both well", "echo", {})
        yield {"requests": [{"request": each} for each in [*self._resent(), taken]]}

    def Decide(self):
        ref = {"id": "ask", "session_id": "s"}
        yield {"call": ref, "decision": "DECISION_DENY", "reason": "Not now"}

    def Resolve(self):
        output = json.dumps({"token": "redacted-resolution-qzjx"})
        found = {"output_json": output, "reason": output, "effect": "EFFECT_APPLIED"}
        yield {"call": {"id": "lost", "session_id": "s"}, **found}

    def Cancel(self):
        yield {"call": {"id": "both well", "session_id": "s"}}

    def RunPlan(self):
        for id, plan in self._planted.runs.items():
            message = MessageToDict(plan_wire.plan_message(plan_from(plan)))
            yield {"run_id": id, "plan": message, "context": {"session_id": id}}
        own = {"tasks": [{"id": "a", "tool_name": "echo", "input_json": '{"value": "own"}'}]}
        yield {"run_id": "own", "plan": own, "context": {"session_id": "open"}}

    def ResumeRun(self):
        return (run | {"retry_lost": True} for run in self._runs())

    def CancelRun(self):
        return self._runs()

    def GetRun(self):
        for run in self._runs():
            yield from (run | {"with_edges": True}, run | {"page_size": 1})

    def ReadLedger(self):
        return self._runs()

    def ListCheckpoints(self):
        return self._runs()

    def GetCheckpoint(self):
        return self._runs()

    def PruneCheckpoints(self):
        return (run | {"keep_last": 1} for run in self._runs())

    def ListRuns(self):
        yield from ({}, {"page_size": 1})

    def RecordModelView(self):
        payload = b'{"messages": [{"tool_calls": [{"id": "c", "function": {}}]}]}'
        yield {"session_id": "open", "turn": 9, "payload": b64encode(payload).decode()}

    def ListModelViews(self):
        for session in self._planted.sessions:
            yield from ({"session_id": session}, {"session_id": session, "page_size": 1})

    def GetCall(self):
        return ({"call": _ref(call)} for call in self._calls())

    def ListCalls(self):
        yield from ({"page_size": 1000, "with_input_previews": True}, {"page_size": 1})
        yield {"text": "qzjx", "with_count": True, "with_input_previews": True}

    def GetOverview(self):
        yield {}

    def ListTurns(self):
        return ({"session_id": session} for session in self._planted.sessions)

    def WatchEvents(self):
        yield {"after_sequence": 0, "stop_at_end": True, "kinds": event_pb2.EventKind.keys()[1:]}

    def ReadOutput(self):
        for call in self._calls():
            yield from ({"call": _ref(call), "attempt": n + 1} for n in range(call.attempt))

    def ReadArtifact(self):
        """An id is no secret, so this asks for each one that the agent was given, too."""
        known = repr([self._planted.answers, self._planted.views, self.answers["GetCall"]])
        return ({"id": id} for id in sorted(set(re.findall(r"\b(?:art|view)_\w+", known))))

    def WatchTools(self):
        yield {}

    def DisableTool(self):
        yield {"tool_name": "both", "reason": "It leaks"}

    def ListTools(self):
        yield from ({}, {"page_size": 1, "portable_schemas": True})

    def GetTool(self):
        return ({"tool_name": name} for name in ("both", "missing", *UPSTREAM_TOOLS))

    def EnableTool(self):
        yield {"tool_name": "both"}

    def GetCaller(self):
        yield {}

    def ListScopes(self):
        yield {}

    def Reload(self):
        yield {}

    def DeleteSession(self):
        return ({"session_id": session} for session in self._planted.sessions)


def over_mcp(server, planted):
    client = RawHttp(server, MODERN, "colleague")
    yield client.ask("tools/list", {})
    yield client.call(*planted.over_mcp)
    yield client.call("read_result", {"call_id": "both large"}, keyed("s", "read over MCP"))
    for tool in UPSTREAM_TOOLS:
        yield client.call(tool, {}, keyed("open", f"{tool} over MCP", progressToken=1))


def over_agui(server, planted):
    """It sends the agent's run again, and then the same calls as a run of its own."""
    colleague = server.http("colleague")
    for run_id in ("r1", "r2"):
        yield colleague.post("/ag-ui", json=planted.thread.input(run_id)).text
    ref = {"threadId": planted.thread.id, "runId": "r1"}
    assert colleague.post("/ag-ui/cancel", json=ref).is_success


def pages(server):
    """Follow every link from the console's first page, and yield each address and its answer."""
    browser, seen, waiting = Browser(server, "colleague"), set(), ["./", "./sequence"]
    while waiting:
        if (address := waiting.pop()) not in seen:
            seen.add(address)
            yield urlsplit(address).path[1:], (response := browser.http.get(address))
            links = re.findall(r'(?:href|src|data-verdict)="(\./[^"#]*)', response.text)
            waiting += map(html.unescape, links)

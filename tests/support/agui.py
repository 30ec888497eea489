"""Short ways to write AG-UI inputs, and to read the events that answer them."""

import json
import uuid

from tests.support.servers import rule, token

CONFIG = "".join(
    [
        rule('has(input.name) && input.name == "large"', "approve"),
        rule('has(input.name) && input.name == "urgent"', "approve", expires_in=0.05),
        token("agent"),
        token("host", roles=["approve"]),
        token("both", roles=["execute", "approve"]),
        token("reader", roles=["watch"]),
        token("other-agent", "other"),
        token("other-host", "other", roles=["approve"]),
    ]
)


class Thread:
    """One assistant message, whose calls have the ids c0, c1 and so on."""

    def __init__(self, *calls):
        self.id = uuid.uuid4().hex
        self.messages = []
        self.ask(*calls)

    def ask(self, *calls, first=0):
        functions = [{"name": name, "arguments": json.dumps(input)} for name, input in calls]
        made = [
            {"id": f"c{n}", "type": "function", "function": function}
            for n, function in enumerate(functions, first)
        ]
        id = f"m{len(self.messages)}"
        self.messages.append({"id": id, "role": "assistant", "toolCalls": made})

    def say(self, role):
        self.messages.append({"id": f"m{len(self.messages)}", "role": role, "content": "Well."})

    def reply(self, call_id):
        id = f"m{len(self.messages)}"
        self.messages.append({"id": id, "role": "tool", "toolCallId": call_id, "content": "ok"})

    def input(self, run_id="r1", *resume, **fields):
        run = {"threadId": self.id, "runId": run_id, "messages": list(self.messages)}
        return run | ({"resume": list(resume)} if resume else {}) | fields


def charge(ledger, name):
    return "charge", ledger.noted | {"name": name}


def answer(id="c0", approved=True, **more):
    return {"interruptId": id, "status": "resolved", "payload": {"approved": approved, **more}}


def abandon(id="c0"):
    return {"interruptId": id, "status": "cancelled"}


def front_end(*names):
    return [{"name": name, "description": ""} for name in names]


def ending(events):
    last = events[-1]
    return last["outcome"]["type"] if last["type"] == "RUN_FINISHED" else last["code"]


def results(events):
    return {e["toolCallId"]: e["content"] for e in events if e["type"] == "TOOL_CALL_RESULT"}


def interrupts(events):
    return [interrupt["id"] for interrupt in events[-1]["outcome"]["interrupts"]]


def states(server, thread):
    calls = server.client(token="agent").list_calls(session_id=thread.id).calls
    return {call.id: call.state for call in calls}

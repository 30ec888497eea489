"""The agent loop of docs/models.md, as it stands, with a scripted model."""

import json
import subprocess
import sys

import pytest

from tests.support.calls import eventually
from tests.support.pages import DOCS, blocks
from toolkernel import EventKind

# Like a real model, this one gives the call a new id each time that it is asked.
SCRIPTED_MODEL = """
import sys, types, uuid
from anthropic.types import Message

address, session_id, input = sys.argv[1:]

def create(messages, **_):
    if len(messages) == 1:
        id = f"toolu_{uuid.uuid4().hex}"
        block = {"type": "tool_use", "id": id, "name": "charge", "input": json.loads(input)}
    else:
        [use], [result] = (message["content"] for message in messages[1:])
        assert result["tool_use_id"] == use["id"]
        block = {"type": "text", "text": result["content"][0]["text"]}
    usage = {"input_tokens": 1, "output_tokens": 1}
    stop_reason = "tool_use" if len(messages) == 1 else "end_turn"
    said = {"role": "assistant", "content": [block], "stop_reason": stop_reason}
    return Message(id="m", type="message", model="m", usage=usage, **said)

model = types.SimpleNamespace(messages=types.SimpleNamespace(create=create))
with Client(address) as kernel:
    print(run_agent(model, "m", kernel, session_id, "Pay.")["content"][0]["text"])
"""


@pytest.mark.parametrize("stores_the_reply", [True, False])
def test_an_agent_that_is_killed_after_its_tool_acted(
    server, session, ledger, tmp_path, stores_the_reply
):
    [loop] = blocks(DOCS / "models.md", "python")
    if not stores_the_reply:  # The model is then asked again, and repeats its call.
        loop = loop.replace('steps.save(turn, "reply", reply)', "")
    input = json.dumps(ledger.held | {"name": "paid"})
    command = [sys.executable, "-c", loop + SCRIPTED_MODEL, server.address, session.id, input]

    with subprocess.Popen(command, cwd=tmp_path) as agent:
        try:
            session.next(EventKind.TOOL_PROGRESS)  # The tool has acted, and has not yet returned.
        finally:
            agent.kill()
    assert ledger.lines == ["paid"]
    is_lost = f"SELECT 1 FROM calls WHERE session_id = '{session.id}' AND caller_lost > 0"
    eventually(lambda: server.sql(is_lost))
    ledger.release()

    *notice, said = subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()
    assert (said, len(notice)) == ("paid", 0 if stores_the_reply else 1)
    assert ledger.lines == ["paid"]


def test_a_second_task_in_a_session_gets_its_own_answer(server, session, tmp_path):
    [loop] = blocks(DOCS / "models.md", "python")
    said = []
    for task, name in [("Pay.", "first"), ("Pay again.", "second"), ("Pay again.", "unused")]:
        program = loop + SCRIPTED_MODEL.replace("Pay.", task)
        arguments = [server.address, session.id, json.dumps({"name": name})]
        command = [sys.executable, "-c", program, *arguments]
        said += subprocess.check_output(command, cwd=tmp_path, text=True).split()
    assert said == ["first", "second", "second"]

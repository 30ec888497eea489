"""Each `ask` of docs/agents.md, as it stands, with a scripted model: one effect, whatever fails."""

import json
import os
import subprocess
from contextlib import contextmanager

import pytest

from tests.interop.agents.harness import PROGRAMS, PYTHON
from tests.interop.typescript import projects
from tests.support.calls import Ledger, Session, eventually
from tests.support.pages import DOCS, blocks

PAGE = DOCS / "agents.md"
# Each line of input has how many times the model makes its calls, the conversation, and a prompt.
IN_PYTHON = """
import asyncio, inspect, json, sys
from common import Run
from with_{} import scripted_model

Run.emit = lambda *_, **__: None
for rounds, *arguments in map(json.loads, sys.stdin):
    reply = ask(scripted_model(Run(rounds=rounds, new_ids=True)), *arguments)
    print(asyncio.run(reply) if inspect.iscoroutine(reply) else reply, flush=True)
"""
IN_TYPESCRIPT = """
import { createInterface } from "node:readline";
import { scriptedModel } from "./model.js";

for await (const line of createInterface({ input: process.stdin })) {
  const [rounds, conversation, prompt] = JSON.parse(line);
  console.log(await ask(scriptedModel(rounds), conversation, prompt ?? undefined));
}
kernel.close();
"""


def in_typescript(directory):
    projects.install(directory, "ai@7.1.5", "zod@4.6.7")
    projects.copy_programs(directory, "model.ts")
    (directory / "ask.ts").write_text(blocks(PAGE, "ts")[0] + IN_TYPESCRIPT)
    projects.compile_all(directory)
    return ["node", directory / "ask.js"]


@pytest.fixture(params=["langgraph", "pydantic_ai", "openai_agents", "ai"])
def command(request, build):
    framework = request.param
    if framework == "ai":
        return build(in_typescript)[0]
    [code] = [each for each in blocks(PAGE, "python") if f"toolkernel.{framework} " in each]
    return [PYTHON, "-W", "error::UserWarning", "-c", code + IN_PYTHON.format(framework)]


class Agent:
    def __init__(self, process):
        self._process = process

    def ask(self, session, call=None, rounds=1):
        prompt = call and json.dumps([call])
        print(json.dumps([rounds, session.id, prompt]), file=self._process.stdin, flush=True)

    def texts(self):
        """Wait for the run to end, and return the results that the model got."""
        return [result["text"] for result in json.loads(self._process.stdout.readline())]


@contextmanager
def agent_until_killed(command, server, directory):
    """The agent saves its conversations in `directory`."""
    directory.mkdir(exist_ok=True)
    env = os.environ | {"TOOLKERNEL_TARGET": server.address, "PYTHONPATH": str(PROGRAMS)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=directory, env=env, **pipes) as process:
        try:
            yield Agent(process)
        finally:
            process.kill()


def payment(ledger, tool="charge"):
    return [tool, ledger.held | {"name": "paid"}]


def test_a_killed_agent_resumes_from_what_it_saved(command, server, session, ledger, tmp_path):
    with agent_until_killed(command, server, tmp_path) as agent:
        agent.ask(session, payment(ledger))
        session.next("tool_progress")
    ledger.release()
    with agent_until_killed(command, server, tmp_path) as agent:
        agent.ask(session)
        assert agent.texts() == ledger.lines == ["paid"]


def test_a_models_retry_under_a_new_id_has_no_second_effect(command, start_server, tmp_path):
    """The three failures share one test, because a framework takes seconds to import."""
    server = start_server("[tools.one_by_one]\ntimeout = 1")

    def conversation(name):
        (tmp_path / name).mkdir()
        return Session(server.client(), name), Ledger(tmp_path / name)

    session, ledger = conversation("agent-killed")
    with agent_until_killed(command, server, tmp_path / "lost") as agent:
        agent.ask(session, payment(ledger))
        first = session.next("tool_progress").call
    eventually(lambda: session.client.preview(session.call(*payment(ledger))).repeat_of)
    ledger.release()
    with agent_until_killed(command, server, tmp_path / "kept") as agent:
        agent.ask(session, payment(ledger))
        [text] = agent.texts()
        assert "was not run again" in text and first.id in text and text.endswith("paid")
        assert ledger.lines == ["paid"]
        # The agent has had that result, so the same order again is a second one.
        agent.ask(session, payment(ledger))
        assert (agent.texts(), ledger.lines) == (["paid"], ["paid"] * 2)

        session, ledger = conversation("timed-out")
        agent.ask(session, payment(ledger, "one_by_one"), rounds=2)
        assert "is refused" in agent.texts()[1]
        assert session.result("").is_timeout and ledger.lines == ["paid"]

        session, ledger = conversation("kernel-killed")
        agent.ask(session, payment(ledger), rounds=2)
        session.next("tool_progress")
        server.crash_and_restart()
        ledger.release()
        assert "is refused" in agent.texts()[1]
        assert session.result("").is_unknown and ledger.lines == ["paid"]

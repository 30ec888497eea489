"""Each `ask` of docs/agents.md, as it stands, killed after its tool has acted and then resumed."""

import json
import os
import subprocess

import pytest

from tests.interop.agents.harness import PROGRAMS, PYTHON
from tests.interop.typescript import projects
from tests.support.pages import DOCS, blocks

PAGE = DOCS / "agents.md"
# Each of these takes the conversation and a prompt, and asks the framework's scripted model.
IN_PYTHON = """
import asyncio, inspect, sys
from common import Run
from with_{} import scripted_model

reply = ask(scripted_model(Run(id=0, rounds=1)), *sys.argv[1:])
print(asyncio.run(reply) if inspect.iscoroutine(reply) else reply)
"""
IN_TYPESCRIPT = """
import { scriptedModel } from "./model.js";

console.log(await ask(scriptedModel(), process.argv[2], process.argv[3]));
kernel.close();
"""


def program(framework, directory):
    if framework == "ai":
        projects.install(directory, "ai@7.1.5", "zod@4.6.7")
        projects.copy_programs(directory, "model.ts")
        (directory / "ask.ts").write_text(blocks(PAGE, "ts")[0] + IN_TYPESCRIPT)
        projects.compile_all(directory)
        return ["node", "ask.js"]
    [code] = [each for each in blocks(PAGE, "python") if f"toolkernel.{framework} " in each]
    return [PYTHON, "-W", "error::UserWarning", "-c", code + IN_PYTHON.format(framework)]


@pytest.mark.parametrize("framework", ["langgraph", "pydantic_ai", "openai_agents", "ai"])
def test_one_effect(framework, server, session, ledger, tmp_path):
    command = [*program(framework, tmp_path), session.id]
    env = os.environ | {"TOOLKERNEL_TARGET": server.address, "PYTHONPATH": str(PROGRAMS)}
    prompt = json.dumps([["charge", ledger.held | {"name": "paid"}]])
    with subprocess.Popen([*command, prompt], cwd=tmp_path, env=env) as agent:
        try:
            session.next("tool_progress")
        finally:
            agent.kill()
    ledger.release()
    output = subprocess.check_output(command, cwd=tmp_path, env=env, text=True)
    [saw] = json.loads(output)
    assert [saw["text"]] == ledger.lines == ["paid"]

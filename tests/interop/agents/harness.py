"""Lets one set of scenarios use an agent in any framework, through a small program.

The program speaks the line protocol of `tests/interop/clients/harness.py`, with one request on each
line and two operations. "abort" cancels the latest run, in the framework's own way. "run" has these
fields:

    target, session  the kernel's address, and the conversation's id
    store            a file, which holds all that one run knows of the runs before it
    calls?           [[tool, input]], which the program sends as a new prompt
    rounds?          how many replies make those calls, if more than one
    answer?          true or false, for every approval that the stored run has paused for
    edit?            a new input for the stored reply's first call, given in the framework's own way
    cut?             whether the model reaches its limit on tokens at the start of the last input
    trim?            whether to drop the history before the latest stored prompt
    approver?, secrets?, abortable?, guard?

With neither `calls` nor `answer`, it resumes after a crash. The model is scripted: it makes the
calls that the prompt lists, with ids from "call_0" in every reply, and then repeats their results.
The run's value is {paused: COUNT} or {saw: [{id, text, images}]}. Its items are {asked: true} each
time that the model makes calls, and {progress: MESSAGE}.
"""

from tests.interop.clients.harness import Driver, RunningDriver
from tests.interop.typescript import projects
from tests.support.servers import ROOT

PYTHON = ROOT / ".tools/agents-venv/bin/python"
PROGRAMS = ROOT / "tests/interop/agents/programs"


def _python(name):
    # The adapters warn of unsafe settings, and the programs must have none.
    return lambda _: [PYTHON, "-W", "error::UserWarning", PROGRAMS / f"with_{name}.py"]


def _ai_sdk(version):
    def build(directory):
        projects.install(directory, f"ai@{version}", "zod@4.6.7")
        projects.copy_programs(directory, "agent.ts", "model.ts")
        projects.compile_all(directory)
        return ["node", "agent.js"]

    return build


_AI_6, _AI_7 = _ai_sdk("6.0.347"), _ai_sdk("7.1.5")
FRAMEWORKS = [
    Driver("langgraph-tool-node", _python("langgraph"), ("tool_node",)),
    Driver("langgraph-create-agent", _python("langgraph"), ("create_agent",)),
    Driver("pydantic-ai", _python("pydantic_ai")),
    Driver("openai-responses", _python("openai_agents"), ("responses",)),
    Driver("openai-chat", _python("openai_agents"), ("chat",)),
    Driver("ai-6-stream", _AI_6, ("stream",)),
    Driver("ai-6-generate", _AI_6, ("generate",)),
    Driver("ai-7-stream", _AI_7, ("stream",)),
]


class AgentProcess:
    """A framework's program. It starts when it is needed, and again after a kill."""

    def __init__(self, driver, command, directory):
        self.name = driver.name
        self._launch = lambda: RunningDriver(driver, command, directory)
        self._running = None

    def start(self, op, **fields):
        self._running = self._running or self._launch()
        return self._running.start(op, **fields)

    def kill(self):
        if self._running:
            self._running.kill()
        self._running = None


class Conversation:
    def __init__(self, process, **fields):
        self.process = process
        self._fields = fields

    def start(self, *calls, **fields):
        return self.process.start("run", **self._fields | fields, calls=calls or None)

    def run(self, *calls, **fields):
        return self.start(*calls, **fields).value()

    def texts(self, *calls, **fields):
        """Run to the end, and return the results' texts, as the model got them."""
        return texts_in(self.run(*calls, **fields))


def texts_in(value):
    return [result["text"] for result in sorted(value["saw"], key=lambda result: result["id"])]

"""What the agents in Python share. ../harness.py has the protocol."""

import asyncio
import json
import sys
import uuid
from contextlib import AsyncExitStack
from pathlib import Path
from types import SimpleNamespace

from toolkernel import AsyncClient

DEFAULTS = dict.fromkeys(
    [
        *("calls", "rounds", "answer", "edit", "cut", "new_ids", "trim"),
        *("approver", "secrets", "abortable", "guard"),
    ]
)


class Run(SimpleNamespace):
    """One request, with its fields."""

    def __init__(self, **fields):
        super().__init__(**DEFAULTS | fields)

    def emit(self, **item):
        print(json.dumps({"id": self.id, "item": item}), flush=True)

    def load(self):
        return Path(self.store).read_text() if Path(self.store).exists() else None

    def save(self, text):
        Path(self.store).write_text(text)

    def clients(self, kind=AsyncClient):
        options = [{"token": "agent"}, {"token": self.approver}]
        self.opened = [kind(self.target, **each) for each in options if each["token"]]
        return self.opened[0], self.opened[1] if self.approver else None

    def scripted_calls(self, prompt, results):
        """Return the calls of the model's next reply, which has none once it has all results.

        Each is an id, a name and the input as text.
        """
        calls = [[name, json.dumps(input)] for name, input in json.loads(prompt)]
        if self.cut:
            calls[-1][1] = ""
        if len(results) >= len(calls) * (self.rounds or 1):
            return []
        self.emit(asked=True)
        prefix = f"call_{uuid.uuid4().hex}" if self.new_ids else "call"
        return [(f"{prefix}_{n}", *call) for n, call in enumerate(calls)]


def shout(text: str) -> str:
    """This is the agent's own tool."""
    return text.upper()


def serve(run_agent):
    async def answer(run):
        async with AsyncExitStack() as stack:
            try:
                line = {"value": await run_agent(run)}
            except asyncio.CancelledError:
                line = {"error": {"kind": "aborted"}}
            except Exception as error:
                sys.excepthook(type(error), error, error.__traceback__)
                line = {"error": {"kind": "other", "message": repr(error)}}
            for client in run.opened:
                is_async = isinstance(client, AsyncClient)
                await stack.enter_async_context(client) if is_async else client.close()
        print(json.dumps({"id": run.id, **line}), flush=True)

    async def main():
        while line := await asyncio.to_thread(sys.stdin.readline):
            [fields] = json.loads(line)
            run = Run(**fields)
            if run.op == "run":
                latest = asyncio.create_task(answer(run))
            else:
                latest.cancel()

    asyncio.run(main())

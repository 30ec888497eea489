"""A worker that knows nothing of the kernel."""

import asyncio
import sys
from pathlib import Path

from temporalio import activity
from temporalio.client import Client
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError
from temporalio.worker import Worker


def note(input, word):
    if "ledger" in input:
        with Path(input["ledger"]).open("a") as ledger:
            print(word, file=ledger)


@activity.defn
async def double(input: dict) -> int | str:
    return 2 * input["n"]


@activity.defn
async def echo(input: RawValue) -> RawValue:
    return input


@activity.defn
async def refuse(input: dict) -> None:
    note(input, "refused")
    if "unexpectedly" in input:
        raise ValueError("the password is hunter2")
    raise ApplicationError("not today")


@activity.defn
async def block(input: dict) -> str:
    note(input, "started")
    try:
        while not Path(input.get("until", "/never")).exists():
            activity.heartbeat()
            await asyncio.sleep(0.05)
    except asyncio.CancelledError:
        note(input, "told")
        raise
    return "done"


async def main():
    while True:
        try:
            client = await Client.connect(sys.argv[1])
            break
        except RuntimeError:  # The server is still starting.
            await asyncio.sleep(0.1)
    async with Worker(client, task_queue="tools", activities=[double, echo, refuse, block]):
        print("listening on", sys.argv[1], flush=True)
        await asyncio.Event().wait()


asyncio.run(main())

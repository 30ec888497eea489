"""A payment service in a directory: each charge is a line in the file `charges`."""

import os
import time
from pathlib import Path

from toolkernel import ExecutionContext, tool


def _next_step(context, bank, name, script):
    """Each start of a tool takes the next step of its script, or the last."""
    with Path(bank, "keys").open("a") as keys:
        print(context.attempt_key, file=keys)
    with Path(bank, name).open("a+") as starts:
        starts.write("x")
        return script[min(starts.tell(), len(script)) - 1]


@tool(reconcile="find_payment", redact=["/output/card"])
def send_payment(context: ExecutionContext, bank: str, script: list[str], finds: list[str]) -> dict:
    step = _next_step(context, bank, "attempts", script)
    if "pay" in step:
        with Path(bank, "charges").open("a") as charges:
            print(context.idempotency_key, file=charges)
    context.progress(str(os.getpid()))
    if "hang" in step:
        time.sleep(60)
    if "die" in step:
        os._exit(9)
    return {"paid": True}


@tool
def find_payment(context: ExecutionContext, bank: str, script: list[str], finds: list[str]):
    step = _next_step(context, bank, "questions", finds)
    charges = Path(bank, "charges")
    if not (charges.exists() and context.idempotency_key in charges.read_text()):
        return {"applied": False, "final": True}
    pad = "x" * 3_000_000 * (step == "at length")
    id = 1 if step == "small" else 2**70  # An expression cannot read the latter.
    return {"applied": True, "final": None, "output": {"id": id, "card": "4242-4242", "pad": pad}}


@tool(redact=["/output/card"])
def vanish(note: str = "") -> None:
    os._exit(9)

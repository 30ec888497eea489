"""A payment service in a directory: each charge is a line in the file `charges`."""

import os
import signal
import time
from pathlib import Path

from toolkernel import ExecutionContext, ToolError, tool


def _next_step(context, bank, name, script):
    """Each start of a tool takes the next step of its script, or the last."""
    with Path(bank, "keys").open("a") as keys:
        print(context.attempt_key, file=keys)
    with Path(bank, name).open("a+") as starts:
        starts.write("x")
        return script[min(starts.tell(), len(script)) - 1]


def _wait_for(bank, name):
    while not Path(bank, name).exists():
        time.sleep(0.005)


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
    if "decline" in step:
        raise ToolError("declined")
    return {"paid": True}


@tool(timeout=5)
def find_payment(context: ExecutionContext, bank: str, script: list[str], finds: list[str]):
    step = _next_step(context, bank, "questions", finds)
    Path(bank, "secret").write_text(context.secrets.get("key", ""))
    context.progress("looking")
    if step == "wait":
        _wait_for(bank, "go")
    if step == "die":
        os._exit(9)
    if step == "kill the server":
        os.kill(os.getppid(), signal.SIGKILL)
        time.sleep(60)
    if step in ("fail", "busy"):
        raise ToolError("no", retryable=step == "busy")
    if step == "waffle":
        return {"applied": "maybe"}
    charges = Path(bank, "charges")
    if not (charges.exists() and context.idempotency_key in charges.read_text()):
        return {"applied": False, "final": step != "glance"}
    pad = "x" * 3_000_000 * (step == "at length")
    id = 1 if step == "small" else 2**70  # An expression cannot read the latter.
    return {"applied": True, "final": None, "output": {"id": id, "card": "4242-4242", "pad": pad}}


@tool(redact=["/output/card"])
def vanish(note: str = "") -> None:
    os._exit(9)

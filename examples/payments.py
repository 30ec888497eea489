"""A charge that happens exactly once through a crash. A file stands in for the payment service."""

import time
from pathlib import Path
from typing import Any

from toolkernel import ExecutionContext, tool


@tool(reconcile="find_charge")
def charge(cents: int, context: ExecutionContext) -> dict[str, int]:
    """Charge the customer's card."""
    with _statement(context).open("a", encoding="utf-8") as statement:
        print(context.idempotency_key, cents, file=statement)
    context.progress("the bank has taken the money")
    time.sleep(5)  # The bank is slow to answer, which leaves time for a crash.
    return {"cents": cents}


@tool(idempotent=True)
def find_charge(cents: int, context: ExecutionContext) -> dict[str, Any]:
    """Tell whether the charge with this call's idempotency key was made."""
    statement = _statement(context)
    if statement.exists() and context.idempotency_key in statement.read_text("utf-8"):
        return {"applied": True, "output": {"cents": cents}}
    return {"applied": False}


def _statement(context: ExecutionContext) -> Path:
    return Path(context.workspace, "statement.txt")

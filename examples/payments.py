"""A charge that happens once, whatever is lost. A SQLite file stands in for the payment service.

The charge is filed under the call's idempotency key, where a reconciler or a person can find it. To
find nothing is not enough, because a lost attempt may still be on its way. So the reconciler first
voids that attempt. It has then either charged or never can, and the kernel may start another.
"""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from toolkernel import ExecutionContext, ToolError, tool


@tool(reconcile="find_charge", timeout=30)
def charge(cents: int, context: ExecutionContext) -> dict[str, int]:
    """Charge the customer's card."""
    with _bank(context) as bank:
        if bank.execute("SELECT 1 FROM voided WHERE attempt = ?", [context.attempt_key]).fetchone():
            raise ToolError("The bank has voided this attempt.")
        bank.execute(
            "INSERT OR IGNORE INTO charges VALUES (?, ?)", [context.idempotency_key, cents]
        )
    context.progress("the bank has taken the money")
    time.sleep(5)  # The bank is slow to answer, which leaves time for a crash.
    return {"cents": cents}


@tool(timeout=30)
def charge_gift_card(cents: int, context: ExecutionContext) -> dict[str, int]:
    """Charge a gift card. It has no reconciler, so a person must settle a call in doubt."""
    return charge(cents, context)


@tool(idempotent=True)  # It voids an attempt, so it is not read_only.
def find_charge(cents: int, context: ExecutionContext) -> dict[str, Any]:
    """Void a lost attempt, and tell whether it had charged the card."""
    with _bank(context) as bank:
        bank.execute("INSERT OR IGNORE INTO voided VALUES (?)", [context.attempt_key])
        query = "SELECT cents FROM charges WHERE key = ?"
        found = bank.execute(query, [context.idempotency_key]).fetchone()
    if found:
        return {"applied": True, "output": {"cents": found[0]}}
    return {"applied": False, "final": True}


@contextmanager
def _bank(context: ExecutionContext) -> Iterator[sqlite3.Connection]:
    """Each request to the bank is one transaction."""
    with closing(sqlite3.connect(Path(context.workspace, "bank.db"))) as bank, bank:
        bank.execute("BEGIN IMMEDIATE")
        bank.execute("CREATE TABLE IF NOT EXISTS charges (key PRIMARY KEY, cents)")
        bank.execute("CREATE TABLE IF NOT EXISTS voided (attempt PRIMARY KEY)")
        yield bank

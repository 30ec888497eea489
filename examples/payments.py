"""A charge that happens once, whatever is lost. A SQLite file stands in for the payment service.

To look a charge up is not enough, because a lost attempt may still be on its way. So the reconciler
voids that attempt's reference, in one step with the look-up. The charge has then either been made
or never can be, and the kernel may safely start another attempt, which has a new reference.
"""

import sqlite3
import time
from contextlib import closing
from pathlib import Path
from typing import Any

from toolkernel import ExecutionContext, ToolError, tool


@tool(reconcile="find_charge", timeout=30)
def charge(cents: int, context: ExecutionContext) -> dict[str, int]:
    """Charge the customer's card."""
    if _settle(context, cents) is None:
        raise ToolError("The bank has voided this attempt, and charged nothing.")
    context.progress("the bank has taken the money")
    time.sleep(5)  # The bank is slow to answer, which leaves time for a crash.
    return {"cents": cents}


@tool(idempotent=True)
def find_charge(cents: int, context: ExecutionContext) -> dict[str, Any]:
    """Tell whether a lost attempt has charged the card, and void it if it has not."""
    if (charged := _settle(context, None)) is None:
        return {"applied": False, "final": True}
    return {"applied": True, "output": {"cents": charged}}


def _settle(context: ExecutionContext, cents: int | None) -> int | None:
    """Charge under the attempt's reference, or with None void it. The first to come wins."""
    reference = context.attempt_key
    with closing(sqlite3.connect(Path(context.workspace, "bank.db"))) as bank, bank:
        bank.execute("CREATE TABLE IF NOT EXISTS payments (reference PRIMARY KEY, cents)")
        bank.execute("INSERT OR IGNORE INTO payments VALUES (?, ?)", (reference, cents))
        found = bank.execute("SELECT cents FROM payments WHERE reference = ?", (reference,))
        charged: int | None = found.fetchone()[0]
    return charged

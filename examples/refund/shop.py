"""A pretend shop. What it does is appended to shop.log, in the workspace."""

from pathlib import Path
from typing import Any

from toolkernel import ExecutionContext, ToolError, tool

ORDERS: dict[str, dict[str, Any]] = {
    "small": {"total": 35, "disputes": 0, "email": "small@example.com"},
    "large": {"total": 320, "disputes": 0, "email": "large@example.com"},
    "disputed": {"total": 80, "disputes": 3, "email": "disputed@example.com"},
    "closed-card": {"total": 50, "disputes": 0, "email": "closed@example.com"},
}


def _do(context: ExecutionContext, what: str) -> None:
    context.progress(what)
    with Path(context.workspace, "shop.log").open("a", encoding="utf-8") as log:
        print(what, file=log)


@tool(read_only=True)
async def get_order(order_id: str) -> dict[str, Any]:
    """Look up an order."""
    if order_id not in ORDERS:
        raise ToolError(f"There is no order {order_id!r}.")
    return ORDERS[order_id]


@tool(read_only=True)
async def assess_risk(disputes: int) -> dict[str, str]:
    """Rate the risk of refunding a customer."""
    return {"riskTier": "HIGH" if disputes > 1 else "LOW"}


@tool
def restock(order_id: str, context: ExecutionContext) -> None:
    """Put an order's goods back in stock."""
    _do(context, f"restock {order_id}")


@tool
def unstock(order_id: str, context: ExecutionContext) -> None:
    """Undo a restock."""
    _do(context, f"unstock {order_id}")


@tool
def refund(order_id: str, amount: float, context: ExecutionContext) -> dict[str, float]:
    """Pay money back to an order's card."""
    if order_id == "closed-card":
        raise ToolError("The card is closed.")
    _do(context, f"refund {order_id} {amount:g}")
    return {"refunded": amount}


@tool
def escalate(order_id: str, context: ExecutionContext) -> None:
    """Hand an order to the fraud team."""
    _do(context, f"escalate {order_id}")


@tool
def notify(order_id: str, context: ExecutionContext) -> None:
    """Tell the customer what was decided."""
    _do(context, f"notify {order_id}")

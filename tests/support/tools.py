"""The tools behind the test servers. A `ledger` is a file that records each start of a tool."""

import asyncio
import dataclasses
import datetime
import decimal
import functools
import os
import re
import subprocess
import sys
import time
import uuid
from pathlib import Path
from typing import Any, Literal

import pydantic
from opentelemetry import trace

from toolkernel import ExecutionContext, Image, ToolError, tool


def note(ledger, text=None):
    if ledger:
        with Path(ledger).open("a") as file:
            print(text or os.getpid(), file=file)


def work(context, ledger, until, name=None):
    """Report the process id, then stay busy until the file `until` exists."""
    note(ledger, name)
    context.progress(str(os.getpid()))
    while until and not Path(until).exists():
        context.canceller.wait(0.005)
        context.canceller.raise_if_cancelled()
    return name or "done"


@tool
async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@tool
def echo(**arguments: Any) -> dict[str, Any]:
    return arguments


@tool
def charge(context: ExecutionContext, ledger: str = "", until: str = "", name: str = "") -> str:
    return work(context, ledger, until, name)


@tool(idempotent=True)
def fetch(context: ExecutionContext, ledger: str = "", until: str = "", name: str = "") -> str:
    return work(context, ledger, until, name)


@tool(max_concurrency=1)
def one_by_one(context: ExecutionContext, ledger: str = "", until: str = "", name: str = "") -> str:
    return work(context, ledger, until, name)


@tool(rate_limit={"calls": 2, "per": 0.4})
async def rationed() -> None:
    pass


@tool
async def hang() -> None:
    await asyncio.Event().wait()


@tool
def succeed_when_stopped(context: ExecutionContext) -> str:
    context.progress(str(os.getpid()))
    context.canceller.wait()
    return "finished anyway"


@tool(idempotent=True)
def overrun(ledger: str) -> list[bool]:
    """The first start ignores every request to stop. Later ones tell whether it still lives."""
    earlier = Path(ledger).read_text().split() if Path(ledger).exists() else []
    note(ledger)
    if not earlier:
        time.sleep(60)
    return [Path(f"/proc/{pid}").exists() for pid in earlier]


@tool
def spin(context: ExecutionContext, how: str) -> None:
    child = subprocess.Popen(["sh", "-c", "trap '' TERM; sleep 60"])
    context.progress(f"{os.getpid()} {child.pid}")
    while how == "loop":
        pass
    re.match(r"(a+)+$", "a" * 100 + "b")


@tool(isolation="thread", idempotent=True)
def deaf_thread(ledger: str, until: str) -> None:
    note(ledger)
    while not Path(until).exists():
        time.sleep(0.005)


@tool
def fail(message: str = "no", retryable: bool = False, ledger: str = "", times: int = 999) -> str:
    note(ledger)
    if not ledger or len(Path(ledger).read_text().split()) <= times:
        raise ToolError(message, retryable=retryable)
    return "worked"


@tool
def crash(ledger: str = "") -> None:
    note(ledger)
    raise ValueError("the password is hunter2")


@tool(expose_errors=True)
def crash_openly() -> None:
    raise ValueError("lone \ud800 surrogate")


@tool
async def exit_inline() -> None:
    sys.exit(3)


@tool
def die(ledger: str = "") -> None:
    note(ledger)
    os._exit(9)


@dataclasses.dataclass
class Point:
    x: int


class Query(pydantic.BaseModel):
    tag: str


@tool
def produce(what: str) -> Any:
    return {
        "nan": {"avg": float("nan")},
        "object": {"items": [1, object()]},
        "surrogate": "a\ud800b",
        "nul": "a\0b",
        "rich": [
            Point(1),
            Query(tag="a"),
            datetime.date(2026, 1, 2),
            decimal.Decimal("1.10"),
            uuid.UUID(int=1),
            Path("a/b"),
        ],
    }[what]


@tool
def text(size: int, character: str = "x") -> str:
    return "<" + character * (size - 2) + ">"


@tool
def picture(size: int) -> dict[str, Any]:
    return {"caption": "a chart", "chart": Image(b"\x89" * size)}


@tool
def save(context: ExecutionContext, data: str) -> str:
    return context.artifacts.add("report.txt", data).id


@tool
def order(qty: int, filter: Query | None = None, note: str = "") -> dict[str, Any]:
    return {"qty": qty, "tag": filter and filter.tag, "note": note}


@tool(strict=True)
def strict_order(qty: int) -> int:
    return qty


@tool(name="fs.read")
async def dotted() -> str:
    return "dotted"


@tool
def noisy() -> str:
    print("from print")
    os.write(1, b"from write\n")
    return subprocess.run(["cat"], stdout=subprocess.PIPE, text=True).stdout + "intact"


@tool
def chatter(context: ExecutionContext, count: int) -> None:
    for number in range(1, count + 1):
        context.progress(str(number), number / count)


@tool
def whereabouts(context: ExecutionContext) -> dict[str, Any]:
    return {
        "workspace": context.workspace,
        "session_id": context.session_id,
        "turn": context.turn,
        "caller_id": context.caller_id,
        "metadata": dict(context.metadata),
        "key": context.idempotency_key,
        "environment": dict(os.environ),
    }


class Either(pydantic.BaseModel):
    args: list["Both | Either | Query"]
    op: Literal["or"]


class Both(pydantic.BaseModel):
    args: list["Both | Either | Query"]
    op: Literal["and"]


@tool
async def find(where: Both | Either | Query) -> str:
    return type(where).__name__


@tool
async def exit_in_a_task() -> None:
    async def leave():
        sys.exit(2)

    await asyncio.gather(leave())


@tool
async def fork_and_leave_a_thread() -> int:
    asyncio.get_running_loop().run_in_executor(None, time.sleep, 600)
    if not (pid := os.fork()):
        time.sleep(600)
        os._exit(0)
    return pid


def _logged(function):
    return functools.wraps(function)(lambda **arguments: function(**arguments))


@tool
@_logged
async def decorated(n: int) -> int:
    return n


@tool(requires=["pay"])
async def pay() -> str:
    return "paid"


@tool(redact=["/input/password", "/input/cards/*/number", "/output/token"], expose_errors=True)
def log_in(
    context: ExecutionContext, password: str, cards: list[dict] | None = None, how: str = "well"
) -> dict[str, str]:
    context.progress(f"trying {password}")
    if how == "crash":
        raise ValueError(f"{password!r} is wrong")
    return {
        "token": password[::-1],
        "said": f"hello {password}",
        "pad": "x" * (how == "large") * 300_000,
    }


@tool(expose_errors=True)
def leak(context: ExecutionContext, how: str = "return") -> dict[str, Any]:
    key = context.secrets["key"]
    context.progress(f"using {key}")
    context.artifacts.add(key, f"key = {key}")
    if how == "crash":
        raise ValueError(key)
    if how == "at length":
        raise ToolError("x" * 4080 + key + " and more")
    return {"length": len(key), key: [f"Bearer {key}"]}


@tool
def traced(context: ExecutionContext) -> list[str]:
    current = trace.get_current_span().get_span_context().span_id
    return [context.trace_headers.get("traceparent", ""), f"{current:016x}"]


def next_step(context, ledger, script):
    """Record the idempotency key. Each start takes the script's next step, or its last."""
    note(ledger, context.idempotency_key)
    return script[min(len(Path(ledger).read_text().split()), len(script)) - 1]


@tool
def act(context: ExecutionContext, ledger: str, script: list[str]) -> str:
    if next_step(context, ledger, script) == "die":
        os._exit(9)
    return "acted"


@tool(timeout=0.1)
async def act_in_time(context: ExecutionContext, ledger: str, script: list[str]) -> str:
    """It is inline, so its timeout cannot come before it has started, or between two lines."""
    if next_step(context, ledger, script) == "hang":
        await asyncio.Event().wait()
    return "acted"


@tool(timeout=0.1, idempotent=True)
async def act_idempotently(context: ExecutionContext, ledger: str, script: list[str]) -> str:
    return await act_in_time(context, ledger, script)


@tool
def fail_when_released(context: ExecutionContext, ledger: str = "", until: str = "") -> None:
    work(context, ledger, until, "failing")
    raise ToolError("no")


@tool(redact=["/input/items/*"])
async def count_hidden(context: ExecutionContext, items: list[Any], text: str = "") -> int:
    context.progress("counting")
    return len(items)

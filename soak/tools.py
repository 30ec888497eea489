"""The soak's tools. Each run reports what it does to the harness, through a pipe of its own.

A call's `script` says how its tool behaves: the first entry for an ordinary call or a task's first
call, the next for the call that a resume makes, and so on. The last entry repeats. So a task can
fail and later succeed on the same input. A model's repeats go through the script in the same way.
"""

import asyncio
import json
import os
import random
import signal
import time
import uuid
from collections.abc import Sequence
from enum import StrEnum, auto
from pathlib import Path
from typing import NamedTuple

from toolkernel import ExecutionContext, ToolError, tool


class Traits(NamedTuple):
    """What the checkers must know of a tool."""

    is_idempotent: bool = False
    is_reloaded: bool = False
    """Reloads take its idempotence away and give it back, so each run reports its own."""
    timeout: float = 0
    """It is 0 if the tool has none of its own."""
    is_in_a_worker: bool = False
    is_remote: bool = False
    is_silent: bool = False
    """It reports nothing, and is judged by the charges that it leaves."""
    is_reconciled: bool = False
    is_unique: bool = False
    """Its business key is the mark."""
    needs_approval: bool = False
    needs_a_secret: bool = False


SHORT_TIMEOUT = 0.05
TOOLS = {
    "charge": Traits(),
    "fetch": Traits(is_idempotent=True),
    "book": Traits(is_unique=True),
    "book_by_key": Traits(is_unique=True, is_idempotent=True),
    "refund": Traits(timeout=SHORT_TIMEOUT),
    "slow_refund": Traits(timeout=1.5),
    "transfer": Traits(needs_approval=True),
    "log_in": Traits(needs_a_secret=True),
    # A lost payment may have to wait for its deadline, so its timeout is short.
    "pay": Traits(timeout=1, is_silent=True, is_reconciled=True),
    "charge_in_process": Traits(is_in_a_worker=True),
    "stubborn": Traits(timeout=0.2, is_in_a_worker=True),
    "charge_by_command": Traits(is_silent=True),
    "charge_by_http": Traits(is_silent=True, is_remote=True),
    "charge_by_mcp": Traits(is_silent=True, is_remote=True),
    "charge_in_session": Traits(is_silent=True, is_in_a_worker=True),
}


class Behaviour(StrEnum):
    SUCCEED = auto()
    DECLINE = auto()
    """The tool fails without acting."""
    BUSY = auto()
    """The tool fails without acting, and says that another attempt is safe."""
    FLAKY = auto()
    """The tool is busy half of the time, and otherwise succeeds."""
    RAISE = auto()
    """The tool acts, and then raises an exception that it did not mean to."""
    HANG = auto()
    """The tool acts, and never returns."""
    LATE = auto()
    """The tool acts, and returns a success as soon as it is asked to stop."""


class Step(StrEnum):
    """A run reports one of the first three steps, and perhaps one of the next two after it.

    A reconciler reports that it was asked, and then its answer.
    """

    ACTED = auto()
    DECLINED = auto()
    BUSY = auto()
    RETURNED = auto()
    RAISED = auto()
    QUESTIONED = auto()
    FOUND = auto()
    NOT_FOUND = auto()
    VOIDED = auto()
    """The answer is `false` with `final`."""


def own_mark(mark: str, turn: int) -> str:
    """An order's mark ends in `#`, and each of its calls adds its turn."""
    return f"{mark}{turn}" if mark.endswith("#") else mark


def behaviour_in(script: Sequence[str], turn: int) -> Behaviour:
    return Behaviour(script[min(max(abs(turn), 1), len(script)) - 1])


def _report(step: Step, mark: str, context: ExecutionContext) -> None:
    line = json.dumps([mark, context.turn, step, context.idempotency_key, os.getpid(), time.time()])
    pipe = os.open(os.environ["SOAK_REPORTS"], os.O_WRONLY | os.O_NONBLOCK)
    try:
        os.set_blocking(pipe, True)
        os.write(pipe, f"{line}\n".encode())  # A write this short is atomic.
    finally:
        os.close(pipe)


def _print_for_the_operator(mark: str, context: ExecutionContext) -> None:
    if mark.startswith("operated:"):
        print(mark, file=context.stdout)


@tool
async def charge(mark: str, script: list[str], seconds: float, context: ExecutionContext) -> str:
    mark, behaviour = own_mark(mark, context.turn), behaviour_in(script, context.turn)
    if behaviour is Behaviour.BUSY or (behaviour is Behaviour.FLAKY and random.random() < 0.5):
        _report(Step.BUSY, mark, context)
        raise ToolError("The bank is busy.", retryable=True)
    _print_for_the_operator(mark, context)
    _report(Step.DECLINED if behaviour is Behaviour.DECLINE else Step.ACTED, mark, context)
    if seconds:
        await asyncio.sleep(seconds)
    match behaviour:
        case Behaviour.DECLINE:
            raise ToolError("The card was declined.")
        case Behaviour.RAISE:
            _report(Step.RAISED, mark, context)
            raise RuntimeError("the script asks for this exception")
        case Behaviour.HANG:
            await asyncio.Event().wait()
        case Behaviour.LATE:
            await context.canceller.wait_async()
    _report(Step.RETURNED, mark, context)
    return mark


@tool(idempotent=True)
async def fetch(mark: str, script: list[str], seconds: float, context: ExecutionContext) -> str:
    return await charge(mark, script, seconds, context)


@tool(unique_by=["/input/mark"])
async def book(mark: str, script: list[str], seconds: float, context: ExecutionContext) -> str:
    return await charge(mark, script, seconds, context)


@tool(unique_by=["/input/mark"], idempotent=True)
async def book_by_key(
    mark: str, script: list[str], seconds: float, context: ExecutionContext
) -> str:
    return await charge(mark, script, seconds, context)


@tool(timeout=TOOLS["refund"].timeout)
async def refund(mark: str, script: list[str], seconds: float, context: ExecutionContext) -> str:
    return await charge(mark, script, seconds, context)


@tool(timeout=TOOLS["slow_refund"].timeout)
async def slow_refund(
    mark: str, script: list[str], seconds: float, context: ExecutionContext
) -> str:
    """This tool's timeout is so long that a drain or a cancel can stop it first."""
    return await charge(mark, script, seconds, context)


@tool
async def transfer(mark: str, script: list[str], seconds: float, context: ExecutionContext) -> str:
    """A rule of the server asks for approval of each call to this tool."""
    return await charge(mark, script, seconds, context)


@tool
async def log_in(mark: str, script: list[str], seconds: float, context: ExecutionContext) -> str:
    """This tool repeats its secret in its progress, its live output, and its output or error."""
    secret = context.secrets["token"]
    context.progress(f"using {secret}")
    context.stdout.writelines(secret)
    try:
        return f"{await charge(mark, script, seconds, context)} {secret}"
    except ToolError as error:
        raise ToolError(f"{error} The token was {secret}.", retryable=error.retryable) from None


def _account(context: ExecutionContext) -> Path:
    return Path(os.environ["SOAK_REPORTS"]).with_name("bank") / context.idempotency_key


@tool(reconcile="find_payment", timeout=TOOLS["pay"].timeout)
async def pay(mark: str, script: list[str], seconds: float, context: ExecutionContext) -> str:
    """Each charge is an empty file, which no crash can leave half made. Nothing is reported."""
    mark = own_mark(mark, context.turn)
    await asyncio.sleep(seconds / 2)
    _account(context).mkdir(parents=True, exist_ok=True)
    (_account(context) / f"{mark} {uuid.uuid4()}").touch()
    await asyncio.sleep(seconds / 2)
    return mark


@tool
async def find_payment(
    mark: str, script: list[str], seconds: float, context: ExecutionContext
) -> dict[str, object]:
    """It says only what it sees, and leaves the kernel to judge whether that can be believed."""
    mark = own_mark(mark, context.turn)
    _report(Step.QUESTIONED, mark, context)
    is_applied = any(_account(context).glob("*"))
    await asyncio.sleep(seconds / 4)
    _report(Step.FOUND if is_applied else Step.NOT_FOUND, mark, context)
    return {"applied": is_applied, "output": mark}


@tool
def charge_in_process(
    mark: str, script: list[str], seconds: float, context: ExecutionContext
) -> str:
    _report(Step.ACTED, mark, context)
    context.progress("charging")
    time.sleep(seconds)
    _report(Step.RETURNED, mark, context)
    return mark


@tool(timeout=TOOLS["stubborn"].timeout)
def stubborn(mark: str, script: list[str], seconds: float, context: ExecutionContext) -> None:
    """This tool never ends, and reports from a child process that ignores SIGTERM."""
    if not os.fork():
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        _report(Step.ACTED, mark, context)
    time.sleep(600)


# Only the noisy tenant calls the rest, and they report nothing.


@tool
def produce(size: int, context: ExecutionContext) -> list[str]:
    return [*["x" * 1000] * (size // 1000), *context.secrets.values()]


@tool(redact=["/input/hidden"])
async def swallow(hidden: str = "", shown: str = "") -> str:
    return shown


@tool(max_concurrency=1)
async def wait_in_line(padding: str = "") -> None:
    await asyncio.sleep(5)

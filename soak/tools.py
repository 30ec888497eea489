"""Each tool first tells the harness, outside the kernel, that it has had its effect."""

import asyncio
import os
import signal
import socket
import time

from toolkernel import ExecutionContext, tool


def _act(mark: str) -> str:
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as harness:
        harness.sendto(f"{mark} {os.getpid()}".encode(), os.environ["SOAK_EFFECTS"])
    return mark


@tool
async def charge(mark: str, seconds: float) -> str:
    _act(mark)
    await asyncio.sleep(seconds)
    return mark


@tool(idempotent=True)
async def fetch(mark: str, seconds: float) -> str:
    return await charge(mark, seconds)


@tool
def charge_in_process(mark: str, seconds: float, context: ExecutionContext) -> str:
    _act(mark)
    context.progress("charging")
    time.sleep(seconds)
    return mark


@tool(timeout=0.2)
def stubborn(mark: str, seconds: float) -> None:
    """It never ends, and leaves the telling to a child that ignores SIGTERM."""
    if not os.fork():
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        _act(mark)
    time.sleep(600)

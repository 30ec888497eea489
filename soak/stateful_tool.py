"""A tool that runs in a worker of its session's own."""

import uuid
from pathlib import Path

from toolkernel import ExecutionContext, tool


@tool
def charge_in_session(
    mark: str, script: list[str], seconds: float, context: ExecutionContext
) -> str:
    Path(context.workspace, f"{mark} {uuid.uuid4()}").touch()
    return mark

"""Draws the diagram in docs/architecture.md from the table of transitions. Run it to redraw."""

import re
from pathlib import Path

from toolkernel_server.calls.phases import TRANSITIONS, Done

PAGE = Path(__file__).parents[2] / "docs/architecture.md"
_BLOCK = re.compile(r"(?<=```mermaid\n)stateDiagram-v2\n.*?(?=```)", re.DOTALL)


def redrawn():
    lines = ["stateDiagram-v2"]
    for (source, target), kinds in TRANSITIONS.items():
        events = ", ".join(kind.removeprefix("tool_") for kind in kinds if kind)
        # Every unfinished phase can end, and the labels of those arrows would hide the rest.
        label = f": {events}" if events and (target is not Done or source is Done) else ""
        lines.append(f"    {source.__name__ if source else '[*]'} --> {target.__name__}{label}")
    page, count = _BLOCK.subn("\n".join([*lines, ""]), PAGE.read_text("utf-8"))
    assert count == 1, "the page has no diagram of phases"
    return page


if __name__ == "__main__":
    PAGE.write_text(redrawn(), "utf-8")

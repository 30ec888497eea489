"""Plain signatures, whose input passes pydantic by."""

from itertools import product
from typing import Annotated, Optional

import pytest
from pydantic import Field

from toolkernel import ErrorKind, ExecutionContext, tool
from toolkernel._tool import mark_of
from toolkernel_server import embed
from toolkernel_server.executors.python.functions import ToolFunction

PLAIN_TOOL = """
import sys
from toolkernel import tool

@tool
def report(count: int, unit: str | None = None):
    return [repr(count), unit, "pydantic" in sys.modules]
"""


def plain(a: int, b: str | None = None):
    return repr((a, b))


def spelled_the_old_way(a: bool = False, b: Optional[int] = 1):  # noqa: UP045
    return repr((a, b))


def constrained(a: Annotated[int, Field(gt=2)], b: int = Field(5, lt=2)):
    return repr((a, b))


def converted(a: float, b: list[str] | None = None):
    return repr((a, b))


def open_ended(a: int, **b: int):
    return repr((a, b))


@pytest.mark.parametrize("body", [plain, spelled_the_old_way, constrained, converted, open_ended])
def test_a_function_gets_what_pydantic_would_give_it(body):
    function = ToolFunction(body, mark_of(tool(body)))
    absent = object()
    values = [absent, None, True, 2, 3, 2.0, 2.5, "2", "text", ["text"]]
    for given in product(values, values, [absent, 1]):
        input = {key: value for key, value in zip("abc", given, strict=True) if value is not absent}
        result, expected = (
            function.call(input, ExecutionContext()),
            function.signature.convert(input),
        )
        if isinstance(expected, str):
            assert result.error.kind is ErrorKind.VALIDATION_ERROR, input
        else:
            assert result.output == body(**expected), input


async def test_a_worker_imports_pydantic_only_when_it_has_input_to_convert(tmp_path):
    (tools := tmp_path / "plain_tool.py").write_text(PLAIN_TOOL)
    async with embed(tools, store=tmp_path / "store.db") as kernel:
        assert (await kernel.execute("report", {"count": 2})).output == ["2", None, False]
        assert (await kernel.execute("report", {"count": 2.0})).output == ["2", None, True]

"""Arguments for plain signatures, which a worker binds without pydantic."""

from functools import wraps
from itertools import product
from typing import Annotated, Optional

import pytest
from pydantic import Field

from toolkernel import ErrorKind, ExecutionContext, tool
from toolkernel._shared.tool import mark_of
from toolkernel_server import embed
from toolkernel_server.executors.python.arguments import UnfitInputError
from toolkernel_server.executors.python.functions import ToolFunction

PLAIN_TOOL = """
import os, sys
from toolkernel import tool

@tool
def report(count: int, unit: str | None = None):
    count or os._exit(1)
    return [repr(count), unit, "pydantic" in sys.modules]
"""


def plain(a: int, b: str | None = None): ...
def spelled_the_old_way(a: bool = False, b: Optional[int] = 1): ...  # noqa: UP045
def constrained(a: Annotated[int, Field(gt=2)], b: int = Field(5, lt=2)): ...
def converted(a: float, b: list[str] | None = None): ...
def open_ended(a: int, **b: int): ...


@pytest.mark.parametrize("body", [plain, spelled_the_old_way, constrained, converted, open_ended])
def test_a_function_gets_what_pydantic_would_give_it_in_the_same_order(body):
    @tool
    @wraps(body)
    def decorated(**arguments):
        return repr(arguments)

    function, absent = ToolFunction(decorated, mark_of(decorated)), object()
    values = [absent, None, True, 2, 3, 2.0, 2.5, 1e18, 1e30, "2", "text", ["text"]]
    for given in product([absent, 1], values, values):
        input = {key: value for key, value in zip("cba", given, strict=True) if value is not absent}
        result = function.call(input, ExecutionContext())
        try:
            assert result.output == repr(function.pydantic.convert(input)), input
        except UnfitInputError:
            assert result.error.kind is ErrorKind.VALIDATION_ERROR, input


async def test_a_worker_needs_no_pydantic_for_plain_parameters(tmp_path):
    (tools := tmp_path / "plain_tool.py").write_text(PLAIN_TOOL)
    async with embed(tools, store=tmp_path / "store.db") as kernel:
        await kernel.execute("report", {"count": 0})  # The first worker made the schemas.
        for count in (2, 2.0):
            assert (await kernel.execute("report", {"count": count})).output == ["2", None, False]

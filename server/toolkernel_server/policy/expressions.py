"""CEL expressions over JSON values, around the quirks of its runtime."""

import asyncio
import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

from toolkernel_server.model.settings import KIB

if TYPE_CHECKING:
    from cel_expr_python import cel

_T = TypeVar("_T")

_STRING = r"""[rR](?:"[^"]*"|'[^']*')|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
_STRICT_EQUALS = re.compile(rf"({_STRING})|([=!]=)=")
_LOOP = re.compile(r"\.\s*(all|exists|exists_one|map|filter)\s*\(")

# CEL has no cost limit, but it releases the GIL. So what may be slow runs on a thread, timed.
_SMALL, _SMALL_FOR_A_LOOP = 16 * KIB, KIB // 2
_PATIENCE = 5.0


class ExpressionError(Exception):
    """It does not compile, or cannot be evaluated on these values."""


class _HoldsNul:
    """Stands in for a value that CEL would cut short. Any use of it is an error."""


class Expression:
    def __init__(self, text: str, variables: Sequence[str], *, is_test: bool = False) -> None:
        self.text = text
        self.loops = bool(_LOOP.search(text))
        try:
            source = _STRICT_EQUALS.sub(lambda match: match[1] or match[2], text)
            self._compiled = _environment(tuple(variables)).compile(source)
        except (RuntimeError, TypeError) as error:
            cause = str(error).partition("\n")[0].rpartition("<input>:")[2]
            raise ExpressionError(cause.replace(" (in container '')", "")) from None
        if is_test and (kind := self._compiled.return_type().name()) not in ("BOOL", "DYN"):
            raise ExpressionError(f"it gives a {kind.lower()}, not true or false")

    def evaluate(self, values: Mapping[str, Any]) -> Any:
        try:
            value = self._compiled.eval(data=values)
            plain = value.plain_value()
        except (RuntimeError, ValueError) as error:
            raise ExpressionError(type(error).__name__) from None
        # An error comes back as a string, which would pass for true.
        if type(plain) is str and value.type().name() == "ERROR":
            raise ExpressionError(_explain(plain))
        return plain

    def holds(self, values: Mapping[str, Any]) -> bool:
        if type(answer := self.evaluate(values)) is not bool:
            raise ExpressionError("it gives neither true nor false")
        return answer


def usable(value: Any, as_json: str) -> Any:
    """A JSON value for an expression. CEL itself refuses one with an integer past 64 bits."""
    has_nul = "\\u0000" in as_json and "\\u0000" in as_json.replace("\\\\", "")
    return _HoldsNul() if has_nul else value


async def bounded(evaluate: Callable[[], _T], size: int, loops: bool) -> _T:
    """Evaluate over `size` bytes of values, without holding up the event loop."""
    if size <= (_SMALL_FOR_A_LOOP if loops else _SMALL):
        return evaluate()
    try:
        running = asyncio.get_running_loop().run_in_executor(_threads(), evaluate)
        return await asyncio.wait_for(running, _PATIENCE)
    except TimeoutError:
        raise ExpressionError(f"it took more than {_PATIENCE:g} s") from None


def _explain(error: str) -> str:
    """The runtime's own words can quote a value, which may be one to redact."""
    if "_HoldsNul" in error:
        return "a string in it holds a NUL, which CEL cannot read"
    if "Non-CEL value" in error or "out of range" in error.lower():
        return "a number in it is past 64 bits, or out of range"
    if re.search("Key not found|No matching overloads|Iteration budget|by zero", error):
        return error.partition(": ")[2][:200]
    return "a value is not one that it can use"


@cache
def _threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(4, "cel")


@cache
def _environment(variables: tuple[str, ...]) -> "cel.Env":
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_math, ext_optional, ext_strings

    return cel.NewEnv(
        variables=dict.fromkeys(variables, cel.Type.DYN),
        extensions=[ext_strings.ExtStrings(), ext_math.ExtMath(), ext_optional.ExtOptional()],
    )

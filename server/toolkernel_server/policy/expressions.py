"""CEL expressions over JSON values, around the quirks of its runtime.

JSON has one kind of number. CEL reads 2 as an int and 9.99 as a double, and has no operator that
takes one of each, so we add those. Two ints or two doubles keep CEL's own answer.

Nothing here limits time or memory. Evaluator processes import it, so it imports little.
"""

import copy
import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any

import msgspec

from toolkernel_server.policy.numbers import NumberReader

if TYPE_CHECKING:
    from cel_expr_python import cel

    from toolkernel_server.policy.syntax import Node

STRING = r"""[rR](?:"[^"]*"|'[^']*')|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
_STRICT_EQUALS = re.compile(rf"({STRING})|([=!]=)=")

_ARITHMETIC = {
    "_+_": operator.add,
    "_-_": operator.sub,
    "_*_": operator.mul,
    "_/_": operator.truediv,
}
_ROUNDINGS = ("math.ceil", "math.floor", "math.round", "math.trunc")
_COMPARISONS = ("_<_", "_<=_", "_>_", "_>=_", "_==_", "_!=_")


class ExpressionError(Exception):
    """It does not compile, or cannot be evaluated on these values."""


class _HoldsNul:
    """Stands in for a value that CEL would cut short. Any use of it is an error."""


class _TooPrecise:
    """Stands in for a value with a number that CEL would take for another."""


class Expression:
    def __init__(self, text: str, variables: Sequence[str], *, is_test: bool = False) -> None:
        self.text = text
        self._variables = tuple(variables)
        source = _STRICT_EQUALS.sub(lambda match: match[1] or match[2], text)
        try:
            self._checked, self._compiled = _compile(source, self._variables)
        except (RuntimeError, TypeError) as error:
            cause = str(error).partition("\n")[0].rpartition("<input>:")[2]
            raise ExpressionError(cause.replace(" (in container '')", "")) from None
        if is_test and (kind := self._checked.return_type().name()) not in ("BOOL", "DYN"):
            raise ExpressionError(f"it gives a {kind.lower()}, not true or false")

    @cached_property
    def tree(self) -> "Node | None":
        """This is the expression as it was written, unless it is nested too deeply to read."""
        from toolkernel_server.policy import syntax

        return syntax.read_tree(self._checked.serialize(), self._variables)

    def part(self, node: "Node") -> "Expression":
        """Return a node of the tree as an expression of its own."""
        from toolkernel_server.policy import syntax

        part = copy.copy(self)
        part._compiled = _environment(self._variables).deserialize(syntax.serialized(node.expr))
        return part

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


def read_value(text: bytes | bytearray) -> Any:
    """Decode JSON for an expression. CEL itself refuses a value with an integer past 64 bits."""
    return _read(text, msgspec.json.decode)


def read_to_compare(
    texts: Mapping[str, bytes | bytearray], others: Iterable[bytes | bytearray]
) -> dict[str, Any]:
    """Decode a test's values, so that it compares each number by all of its digits.

    `others` are the other texts whose numbers it may compare them with, such as its own.
    """
    numbers = NumberReader()
    decode = msgspec.json.Decoder(float_hook=numbers.read).decode
    values = {name: _read(text, decode) for name, text in texts.items()}
    if numbers.confuses_any(chain(texts.values(), others)):
        return dict.fromkeys(values, _TooPrecise())
    return values


def _read(text: bytes | bytearray, decode: Callable[[bytes | bytearray], Any]) -> Any:
    if text.find(b"\\u0000") >= 0 and b"\\u0000" in text.replace(b"\\\\", b""):
        return _HoldsNul()
    try:
        return decode(text or b"null")
    except (msgspec.DecodeError, RecursionError):
        raise ExpressionError("a value is nested too deeply, or has too large a number") from None


def _explain(error: str) -> str:
    """The runtime's own words can quote a value, which may be one to redact."""
    if "_HoldsNul" in error:
        return "a string in it holds a NUL, which CEL cannot read"
    if "_TooPrecise" in error:
        return "two numbers differ only in digits that CEL cannot hold"
    if "Non-CEL value" in error or "out of range" in error.lower():
        return "a number in it is past 64 bits, or out of range"
    if re.search("Key not found|No matching overloads|Iteration budget|by zero", error):
        return error.partition(": ")[2][:200]
    return "a value is not one that it can use"


def _compile(source: str, variables: tuple[str, ...]) -> tuple["cel.Expression", "cel.Expression"]:
    """Return the expression as it was checked, and as it is to run."""
    try:
        checked = _environment(variables).compile(source)
    except RuntimeError:
        # The runtime compares an int with a double, as in `double(x) > 1`, but its checker objects.
        checked = _environment(variables, only_checks=True).compile(source)
        return checked, _environment(variables).compile(source, disable_check=True)
    return checked, checked


def _remainder(dividend: float, divisor: float) -> int:
    """4.0 counts as 4. As in CEL, the result has the dividend's sign."""
    if dividend % 1 or divisor % 1:
        raise ValueError("only whole numbers have a remainder")
    remainder = abs(int(dividend)) % abs(int(divisor))
    return -remainder if dividend < 0 else remainder


@cache
def _environment(variables: tuple[str, ...], *, only_checks: bool = False) -> "cel.Env":
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_math, ext_optional, ext_strings

    def declare(name: str, gives: cel.Type, impl: Any, *takes: list[cel.Type]) -> cel.FunctionDecl:
        ids = (f"json{name}{number}" for number in range(len(takes)))
        return cel.FunctionDecl(
            name, [cel.Overload(next(ids), gives, each, impl=impl) for each in takes]
        )

    whole, double, dyn = cel.Type.INT, cel.Type.DOUBLE, cel.Type.DYN
    mixed = [whole, double], [double, whole]
    functions = [
        *(declare(name, dyn, impl, *mixed) for name, impl in _ARITHMETIC.items()),
        declare("_%_", whole, _remainder, *mixed, [double, double]),
        *(declare(name, dyn, int, [whole]) for name in _ROUNDINGS),
        *(declare(name, cel.Type.BOOL, None, *mixed) for name in _COMPARISONS if only_checks),
    ]
    standard = [ext_strings.ExtStrings(), ext_math.ExtMath(), ext_optional.ExtOptional()]
    return cel.NewEnv(
        variables=dict.fromkeys(variables, dyn),
        extensions=[*standard, cel.CelExtension("json_numbers", functions)],
    )

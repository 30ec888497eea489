"""Finds the first rule that matches. It runs in the server, or in an evaluator process."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import msgspec

from toolkernel_server.policy.defaults import Defaults, View, defaults_in
from toolkernel_server.policy.evaluator_process import Values
from toolkernel_server.policy.expressions import Expression, ExpressionError, read_to_compare

_VARIABLES = ("tool", "input", "context", "scope", "output")

Field = tuple[str | None, ...]
"""The way to a place in a value. None stands for an item of a list."""


class Test(NamedTuple):
    when: str
    effect: str
    view: View = View()
    searched: tuple[Field, ...] = ()
    """The output is one of the tool's other texts, and the test finds it in each of these."""


class Question(NamedTuple):
    tests: tuple[Test, ...]
    tool: str
    scope: str
    schema_json: str
    """This is the schema of the input, if it has defaults."""


class Match(NamedTuple):
    position: int | None = None
    doubt: str = ""
    """Why that rule could not be evaluated or, without a position, why none could."""


_NO_MATCH = Match()
decode_match = msgspec.msgpack.Decoder(Match).decode
_decode_question = msgspec.msgpack.Decoder(Question).decode


def handle(job: bytes, texts: Values, on_step: Callable[[int], None]) -> Match:
    tests, tool, scope, schema_json = _decode_question(job)
    try:
        return matcher_for(tests).first_match(texts, tool, scope, defaults_in(schema_json))
    except ExpressionError as error:
        return Match(None, str(error))


class Matcher:
    def __init__(self, tests: tuple[Test, ...]) -> None:
        self._tests = [(Expression(test.when, _VARIABLES), test) for test in tests]
        self._texts = [test.when.encode() for test in tests]
        self._views = {test.view for test in tests}
        # Most calls match no rule, and one evaluation of them all is several times as fast.
        together = " || ".join(f"({test.when}\n)" for test in tests)
        self._any: Expression | None = None
        if len(tests) > 1 and len(self._views) == 1 and not any(test.searched for test in tests):
            with suppress(ExpressionError):
                self._any = Expression(together, _VARIABLES)

    def first_match(
        self,
        texts: Mapping[str, bytes | bytearray],
        tool: str,
        scope: str,
        defaults: Defaults | None,
    ) -> Match:
        """This raises ExpressionError if the values cannot be read."""
        sent = read_to_compare(texts, self._texts) | {"tool": tool, "scope": scope}
        values = {
            view: sent | {"input": defaults.filled(sent["input"], view)} if defaults else sent
            for view in self._views
        }
        try:
            if self._any and not self._any.holds(*values.values()):
                return _NO_MATCH
        except ExpressionError:
            pass
        in_doubt: Match | None = None
        for position, (expression, (_, effect, view, searched)) in enumerate(self._tests):
            stand_in = {"output": _placed(sent["output"], searched)} if searched else {}
            try:
                if expression.holds(values[view] | stand_in):
                    return in_doubt if in_doubt and effect == "allow" else Match(position)
            except ExpressionError as error:
                if effect == "allow":
                    continue
                in_doubt = Match(position, str(error))
                if effect == "deny":  # After an approval in doubt, a later rule may deny.
                    break
        return in_doubt or _NO_MATCH


def _placed(text: object, fields: Sequence[Field]) -> object:
    """Return the least value that has the text in all of these fields."""
    if () in fields:
        return text
    inner = {
        step: _placed(text, [field[1:] for field in fields if field[0] == step])
        for step in {field[0] for field in fields}
    }
    return [inner[None]] if None in inner else inner


matcher_for = lru_cache(1024)(Matcher)

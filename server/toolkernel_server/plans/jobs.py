"""What an evaluator process does for a plan. Nothing here limits its own time or memory.

A job's values are JSON, under the names `context`, `policy`, `output` and `outputs/ID`. The output
of a call that has anything to mask comes with that call's request, under the same name after
`call/`. Masking is imported only for those outputs, because it doubles the time that a process
takes to start.
"""

from collections.abc import Callable, Mapping
from enum import StrEnum, auto
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from toolkernel._shared import exact_json
from toolkernel._shared.output import OutputError, encode_output
from toolkernel._shared.text import utf8_size
from toolkernel_server.calls.request import NOTHING_CARRIED, Carried, Request
from toolkernel_server.plans.graph import mentions
from toolkernel_server.plans.long_numbers import LongNumbers
from toolkernel_server.policy.evaluator_process import Values
from toolkernel_server.policy.expressions import (
    Expression,
    ExpressionError,
    read_to_compare,
    read_value,
)
from toolkernel_server.redaction.scrubbing import MASK, occurring_in, scrubber_of_redacted

if TYPE_CHECKING:
    from toolkernel_server.redaction.taint import RedactedOutput

_MASKED_CAUSE = f"{MASK} (the cause depends on a redacted value)"


class Use(StrEnum):
    GUARD = auto()
    VERIFY = auto()
    INPUT = auto()


class Formula(NamedTuple):
    text: str
    use: Use


class _Message(msgspec.Struct, tag=True):
    pass


class Compile(_Message):
    """Its answer has, for each formula, why it does not compile, or an empty string."""

    formulas: list[Formula]


class Test(_Message):
    """Its answer says whether each formula holds, or is a `Fault`."""

    formulas: list[Formula]


class BuildInput(_Message):
    """Its answer is a `Built`, a `TooLarge` or a `Fault`. Each expression is one step."""

    fixed_json: str
    input_from: list[tuple[str, str]]
    redact: tuple[str, ...]
    max_bytes: int
    max_shown: int


class Built(_Message):
    json: str
    carried: Carried
    shown_json: str | None
    """The input as the ledger may show it, unless that is longer than `max_shown`."""


class TooLarge(_Message):
    size: int
    is_exact: bool
    """If not, the work stopped early, and the input would be larger still."""


class Fault(_Message):
    cause: str
    step: int | None = 0
    """None means that no one expression is to blame."""


decode_compiled = msgspec.msgpack.Decoder(list[str]).decode
decode_tested = msgspec.msgpack.Decoder(list[bool] | Fault).decode
decode_built = msgspec.msgpack.Decoder(Built | TooLarge | Fault).decode
_decode_job = msgspec.msgpack.Decoder(Compile | Test | BuildInput).decode


def handle(body: bytes, values: Values, on_step: Callable[[int], None]) -> object:
    job = _decode_job(body)
    if isinstance(job, Compile):
        return [_compile_error(formula) for formula in job.formulas]
    if isinstance(job, BuildInput):
        return build_input(job, values, on_step)
    others = [text for name, text in values.items() if not name.startswith("call/")]
    others += [bytearray(formula.text, "utf-8") for formula in job.formulas]
    variables = _Variables(values, lambda text: read_to_compare({"": text}, others)[""])
    try:
        return list(map(variables.evaluate, job.formulas))
    except ExpressionError as error:
        return Fault(str(error))


def build_input(
    job: BuildInput, values: Values, on_step: Callable[[int], None]
) -> Built | TooLarge | Fault:
    variables, evaluated, size = _Variables(values), {}, 0
    dependent: set[str] = set()
    try:
        for step, (name, expression) in enumerate(job.input_from):
            if size > job.max_bytes:
                return TooLarge(size, is_exact=False)
            if step:
                on_step(step)
            formula = Formula(expression, Use.INPUT)
            try:
                evaluated[name] = variables.evaluate(formula)
                if variables.differs_on_decoys(formula, evaluated[name]):
                    dependent.add(name)
                evaluated[name] = variables.with_every_digit(formula, evaluated[name])
            except ExpressionError as error:
                return Fault(str(error), step)
            if len(job.input_from) > 1:  # One brace stands in for the comma after it.
                size += utf8_size(encode_output({name: evaluated[name]})[0]) - 1
        fixed = exact_json.decode(job.fixed_json.strip() or "{}")
        text = encode_output(fixed | evaluated)[0]
    except OutputError as error:
        if isinstance(error.__context__, MemoryError):
            raise MemoryError from None
        return Fault(f"input_from gives what JSON cannot hold: {variables.scrub(str(error))}", None)
    if (size := utf8_size(text)) > job.max_bytes:
        return TooLarge(size, is_exact=True)
    carried, shown = NOTHING_CARRIED, text
    if (redacted := variables.redacted()) or job.redact:
        from toolkernel_server.redaction.pointers import mask_input
        from toolkernel_server.redaction.taint import carried_into

        carried = carried_into(evaluated, redacted, dependent) if redacted else NOTHING_CARRIED
        # Values that overlap each other can add up to far more than the input that holds them.
        if sum(map(utf8_size, carried.values)) > 2 * job.max_bytes:
            return Fault(f"the redacted values in it are over {2 * job.max_bytes:,} bytes", None)
        shown = mask_input(text, job.redact, carried)
    return Built(text, carried, shown if len(shown) <= job.max_shown else None)


class _Variables:
    """Decodes each of a job's values once, and gives an expression only those that it names."""

    def __init__(self, texts: Values, read: Callable[[bytearray], Any] = read_value) -> None:
        self._texts = texts
        self._read = read
        self._decoded: dict[str, Any] = {}
        self._unexamined: list[str] = []
        self._redacted: list[RedactedOutput] = []
        self._decoys: dict[str, Any] = {}
        self._long_numbers = LongNumbers()
        self._nudged: dict[str, Any] = {}

    def evaluate(self, formula: Formula) -> Any:
        """This raises ExpressionError, with a message that holds no redacted value."""
        try:
            return _evaluate(formula, self._named_by(formula.text, self._value))
        except ExpressionError as error:
            is_revealing = self.differs_on_decoys(formula, error)
            cause = _MASKED_CAUSE if is_revealing else self.scrub(str(error))
            raise ExpressionError(cause) from None

    def differs_on_decoys(self, formula: Formula, outcome: object) -> bool:
        """Return whether this value or error depends on a redacted value that a search misses."""
        if not (self.redacted() and self._decoys):
            return False
        try:
            return bool(outcome != _evaluate(formula, self._named_by(formula.text, self._decoy)))
        except ExpressionError as error:
            return not (isinstance(outcome, ExpressionError) and str(outcome) == str(error))

    def with_every_digit(self, formula: Formula, value: object) -> Any:
        """Undo CEL's rounding in the formula's value. This raises ExpressionError."""
        nudged = self._named_by(formula.text, self._nudged_value)
        if all(each is None for each in self._nudged.values()):
            return value
        try:
            on_nudged = _evaluate(formula, nudged)
        except ExpressionError as error:
            on_nudged = error
        return self._long_numbers.restore(formula.text, value, on_nudged)

    def scrub(self, text: str) -> str:
        sought = (value for output in self.redacted() for value in output.sought + output.short)
        return scrubber_of_redacted(list(occurring_in(text, sought))).text(text)

    def redacted(self) -> "list[RedactedOutput]":
        """Return what there is to mask in the outputs that have been read."""
        while self._unexamined:
            from toolkernel_server.redaction.taint import RedactedOutput

            name = self._unexamined.pop()
            request = msgspec.json.decode(self._texts[f"call/{name}"], type=Request)
            try:
                output = RedactedOutput(request, self._texts[name] or b"null")
            except (msgspec.DecodeError, RecursionError):
                raise ExpressionError("the redacted values in an output cannot be read") from None
            self._redacted.append(output)
            if output.decoy is not None:
                self._decoys[name] = output.decoy
        return self._redacted

    def _named_by(self, expression: str, read: Callable[[str], Any]) -> Mapping[str, Any]:
        texts, named = self._texts, mentions(expression)
        if (ids := named["outputs"]) is None:
            names = [name for name in texts if name.startswith("outputs/")]
        else:
            names = [name for id in ids if (name := f"outputs/{id}") in texts]
        values = {"outputs": {name.removeprefix("outputs/"): read(name) for name in names}}
        for name in ("context", "policy", "output"):
            if name in texts and name in expression:
                values[name] = read(name)
        return values

    def _value(self, name: str) -> Any:
        if name not in self._decoded:
            text = self._texts[name]
            # A policy's reason may hold a NUL, which must not make every verdict unreadable.
            self._decoded[name] = (
                msgspec.json.decode(text) if name == "policy" else self._read(text)
            )
            if self._texts.get(f"call/{name}"):
                self._unexamined.append(name)
        return self._decoded[name]

    def _nudged_value(self, name: str) -> Any:
        value = self._value(name)
        if name not in self._nudged:
            may_have_one = isinstance(value, dict | list | float)
            text = self._texts[name]
            self._nudged[name] = self._long_numbers.nudged(text) if may_have_one else None
        return value if self._nudged[name] is None else self._nudged[name]

    def _decoy(self, name: str) -> Any:
        return self._decoys[name] if name in self._decoys else self._value(name)


def _evaluate(formula: Formula, values: Mapping[str, Any]) -> Any:
    expression = _compiled(formula)
    return expression.evaluate(values) if formula.use is Use.INPUT else expression.holds(values)


def _compile_error(formula: Formula) -> str:
    try:
        _compiled(formula)
    except ExpressionError as error:
        return str(error)[:1000]
    return ""


@lru_cache(4096)
def _compiled(formula: Formula) -> Expression:
    variables = ["context", "outputs", "policy", *(["output"] if formula.use is Use.VERIFY else [])]
    return Expression(formula.text, variables, is_test=formula.use is not Use.INPUT)

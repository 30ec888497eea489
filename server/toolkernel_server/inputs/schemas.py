"""Validates an input against its tool's JSON Schema, and repairs double-encoded JSON."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any

import jsonschema_rs

from toolkernel._shared.text import capped, follow_pointer, pointer_step, pointer_steps
from toolkernel_server.config.settings import Limits
from toolkernel_server.inputs import decoding
from toolkernel_server.inputs.cost import ValidationCost
from toolkernel_server.inputs.decoding import InputError
from toolkernel_server.inputs.dialects import with_unicode_patterns

_MAX_FAULTS = 20
_MAX_FAULT_BYTES = 190  # Twenty of these fit in an error message.
_MAX_REPAIRS = 200
_MAX_REPAIR_ROUNDS = 4
_MAX_STRINGS_TO_COMBINE = 5
# Telling valid from invalid is fast. Explaining costs time for every value, on the event loop.
_MAX_VALUES_TO_EXPLAIN = 30_000
_SPARE_STEPS_TO_CHECK, _STEPS_PER_VALUE = 2_000_000, 20
_REGEX_OPTIONS = jsonschema_rs.FancyRegexOptions(backtrack_limit=100_000)
_PLAINER = {"False schema does not allow the value": "nothing is expected under this name"}

_Fault = tuple[str, str]  # A JSON pointer and a message.


class SchemaError(Exception):
    """A tool's schema cannot be used."""


class InputSchema:
    def __init__(self, schema: Mapping[str, Any], *, has_unicode_patterns: bool = False) -> None:
        if not isinstance(schema, Mapping):
            raise SchemaError("it is not a JSON object")
        self._original_patterns: dict[str, str] = {}
        try:
            if has_unicode_patterns:
                schema = with_unicode_patterns(schema, self._original_patterns)
            # The mask keeps the input's values, which may be huge or secret, out of messages.
            self._validator = jsonschema_rs.validator_for(
                dict(schema), offline=True, mask="the value", pattern_options=_REGEX_OPTIONS
            )
            self._cost = ValidationCost(schema)
        except (ValueError, RecursionError, jsonschema_rs.ReferencingError) as error:
            raise SchemaError(str(error).splitlines()[0]) from None

    def accept(self, text: str, strict: bool, limits: Limits) -> tuple[str, tuple[str, ...]]:
        """Return the input as the tool will see it, and its repairs. Raises InputError."""
        value, stored = decoding.decode(text, limits)
        repaired: list[str] = []
        if type(value) is str and not strict and type(inner := _decoded(value, limits)) is dict:
            value, repaired = inner, [""]
        if type(value) is not dict:
            raise InputError("The input must be a JSON object.")
        if not self._is_valid(value):
            faults = self._faults(value)
            repair = None if strict else self._repair(value, faults, limits)
            if repair is None:
                raise InputError(_report(faults))
            value = repair[0]
            repaired += repair[1]
        if repaired:
            stored = decoding.encode(value)
        decoding.check_size(stored, limits)
        if not repaired:
            return stored, ()
        decoding.check_depth(stored, value, limits)
        return stored, tuple(
            f"{capped(pointer, _MAX_FAULT_BYTES) or '/'}: decoded from a JSON string"
            for pointer in repaired
        )

    def _is_valid(self, value: Any) -> bool:
        if self._cost.exceeds(value, _SPARE_STEPS_TO_CHECK, _STEPS_PER_VALUE):
            raise InputError("The input is nested too deeply to check against the tool's schema.")
        return self._validator.is_valid(value)

    def _faults(self, value: Any) -> list[_Fault]:
        # iter_errors and validate would build every error under an anyOf, at 20 µs each.
        sample = _Sample(value)
        if self._cost.exceeds(sample.value, 2 * _MAX_VALUES_TO_EXPLAIN, 0):
            return []
        errors = self._validator.evaluate(sample.value).errors()
        faults = dict.fromkeys(
            (error["instanceLocation"], self._plainer(error["error"])) for error in errors
        )
        return [fault for fault in faults if fault[0] not in sample.incomplete]

    def _plainer(self, message: str) -> str:
        for rewritten, original in self._original_patterns.items():
            message = message.replace(f'"{rewritten}"', f'"{original}"')
        return _PLAINER.get(message, message)

    def _repair(
        self, value: Any, faults: Sequence[_Fault], limits: Limits
    ) -> tuple[Any, list[str]] | None:
        """Decode rejected strings until the whole input is valid, or give up."""
        done: list[str] = []
        for _ in range(_MAX_REPAIR_ROUNDS):  # What a string held may have such strings too.
            found = {pointer: follow_pointer(value, pointer) for pointer, _ in faults}
            if sum(type(text) is str for text in found.values()) + len(done) > _MAX_REPAIRS:
                return None
            candidates = {
                pointer: inner
                for pointer, text in found.items()
                if type(text) is str and (inner := _decoded(text, limits)) is not text
            }
            if not candidates:
                return None
            for chosen in _choices(list(candidates)):
                trial = value
                for pointer in chosen:
                    trial = _replaced(trial, pointer_steps(pointer), candidates[pointer])
                if self._is_valid(trial):
                    return trial, [*done, *chosen]
            value, faults = trial, self._faults(trial)
            done += candidates
        return None


def _choices(pointers: list[str]) -> Iterator[Sequence[str]]:
    """Yield the smallest sets first: one branch of an anyOf may reject what another wants."""
    if len(pointers) <= _MAX_STRINGS_TO_COMBINE:
        for size in range(1, len(pointers)):
            yield from combinations(pointers, size)
    yield pointers


def _decoded(text: str, limits: Limits) -> Any:
    """Return the JSON value in the string, or the string itself if that is not JSON."""
    try:
        return decoding.decode(text, limits)[0] if text.strip() else text
    except InputError:
        return text


def _replaced(value: Any, steps: Sequence[str], new: Any) -> Any:
    if not steps:
        return new
    copy = value.copy()
    key = int(steps[0]) if type(value) is list else steps[0]
    copy[key] = _replaced(value[key], steps[1:], new)
    return copy


class _Sample:
    """A copy of a value in which the large collections are cut short."""

    def __init__(self, value: Any) -> None:
        self.incomplete: set[str] = set()
        self._room = _MAX_VALUES_TO_EXPLAIN
        self.value = self._copy(value, "")

    def _copy(self, value: Any, pointer: str) -> Any:
        is_list = type(value) is list
        kept = {}
        for key, child in enumerate(value) if is_list else value.items():
            # The arguments themselves are kept for longer, so one big list hides no other fault.
            if self._room <= (0 if pointer else -_MAX_VALUES_TO_EXPLAIN):
                self.incomplete.add(pointer)
                break
            self._room -= 1
            nested = type(child) is list or type(child) is dict
            kept[key] = self._copy(child, pointer + pointer_step(key)) if nested else child
        return list(kept.values()) if is_list else kept


def _report(faults: Sequence[_Fault]) -> str:
    if not faults:
        return "The input does not match the tool's schema, and is too large to say where."
    lines = [
        "- " + capped(f"{_tail(pointer) or '/'}: {message}", _MAX_FAULT_BYTES)
        for pointer, message in faults[:_MAX_FAULTS]
    ]
    if len(faults) > _MAX_FAULTS:
        lines.append("There are more faults than these.")
    return "\n".join(["The input does not match the tool's schema:", *lines])


def _tail(pointer: str) -> str:
    return pointer if len(pointer) <= 100 else f"…{pointer[-99:]}"

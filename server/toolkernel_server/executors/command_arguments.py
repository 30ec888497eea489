"""Fills in a command's arguments, so that no value, given or left out, changes what they mean."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

from toolkernel_server.errors import ConfigError
from toolkernel_server.executors.templates import Template, schema_for
from toolkernel_server.inputs.decoding import InputError

_OPTION = re.compile(r"--?[A-Za-z][\w-]*")
# A lone hyphen, a bullet and a negative number do not. To curl, -4o is the options -4 and -o.
_PASSES_FOR_AN_OPTION = re.compile(r"-(?!\Z|\s|[\d.]+([eE][+-]?\d+)?\Z)")
_LIKE_AN_OPTION = (
    "The argument {0!r} cannot begin with '-', because the program could take it for an option. "
    'For a path, write ./ first. The tool\'s author can allow it with "--" before it in argv, or '
    'by writing an option and its value as a list there, as in ["-e", "{{{0}}}"].'
)


class Arguments:
    """Each entry is an argument, or a list of them that are given or left out together."""

    def __init__(self, entries: Sequence[str | list[str]], schema: dict[str, Any] | None) -> None:
        groups = [[each] if isinstance(each, str) else each for each in entries]
        self.texts = [text for group in groups for text in group]
        self._groups = [[Template(text) for text in group] for group in groups]
        self.schema = schema_for([each for group in self._groups for each in group], schema)
        self._operands = [each for each in _operands(groups) if not self._is_a_choice(each)]
        self._option_values: list[str] = []
        """If one of these were left out, its option would take the next argument instead."""
        for option, value in pairwise(entries[:-1]):
            if isinstance(option, str) and isinstance(value, str) and _is_its_value(option, value):
                names = Template(value).names
                if absent := [name for name in names if _may_be_absent(name, self.schema)]:
                    raise ConfigError(_advice(option, value, absent[0]))
                self._option_values += names

    def fill(self, values: Mapping[str, Any]) -> list[str]:
        """This raises InputError."""
        for name in self._option_values:
            if values.get(name) is None:  # A schema that names no type allows null.
                raise InputError(f"The argument {name!r} cannot be null.")
        for operand in self._operands:
            if operand.can_fill(values) and _PASSES_FOR_AN_OPTION.match(operand.fill(values)):
                raise InputError(_LIKE_AN_OPTION.format(operand.names[0]))
        given = [group for group in self._groups if all(each.can_fill(values) for each in group)]
        arguments = [each.fill(values) for group in given for each in group]
        if any("\0" in argument for argument in arguments):
            raise InputError("A command's argument cannot hold a NUL character.")
        return arguments

    def _is_a_choice(self, template: Template) -> bool:
        schemas = [self.schema.get("properties", {}).get(name) for name in template.names]
        return all(isinstance(each, Mapping) and "enum" in each for each in schemas)


def _operands(groups: Sequence[list[str]]) -> Iterator[Template]:
    """Yield the arguments that a value could turn into options."""
    for group in groups:
        for before, text in pairwise(["", *group]):
            if text == "--":
                return
            if text.startswith("{") and not _OPTION.fullmatch(before):
                yield Template(text)


def _is_its_value(option: str, following: str) -> bool:
    return bool(_OPTION.fullmatch(option)) and not following.startswith("-")


def _may_be_absent(name: str, schema: Mapping[str, Any]) -> bool:
    return name not in schema.get("required", ()) or _names_null(
        schema.get("properties", {}).get(name)
    )


def _names_null(schema: object) -> bool:
    if not isinstance(schema, Mapping):
        return False
    branches = [*schema.get("anyOf", ()), *schema.get("oneOf", ())]
    is_nullable = "null" in schema.get("type", ()) or schema.get("nullable") is True
    return is_nullable or any(map(_names_null, branches))


def _advice(option: str, value: str, name: str) -> str:
    together, apart = json.dumps([option, value]), f"{json.dumps(option)}, {json.dumps([value])}"
    joined = json.dumps(f"{option}={value}" if option.startswith("--") else option + value)
    return (
        f"argv: if {name!r} is absent or null, {option} takes the next argument as its value. "
        f"To leave both out, write them as a list within argv, {together}, or as one argument, "
        f"{joined}. If {option} takes no value, write {apart}"
    )

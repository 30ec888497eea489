"""Reads a plan's YAML as JSON's values, without changing what was typed.

A YAML loader would read 01234 as 1234, +4912345 without its plus, and 2024-01-02 as a date. Here a
scalar is a number only in decimal notation with no plus or extra zero in front. Whatever is not
such a number, a boolean or null is the text as it stands, and so is every key.
"""

import re
from functools import cache
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from toolkernel._shared.exact_json import read_float

_INTEGER = re.compile(r"-?(0|[1-9][0-9]*)")
_FLOAT = re.compile(r"(-?)(?=\.?[0-9])(0|[1-9][0-9]*)?(?:\.([0-9]*))?([eE][+-]?[0-9]+)?")
_BOOLEANS = {"true": True, "false": False}


def read_yaml(text: str) -> Any:
    """This raises ValueError."""

    @cache  # An alias shares its anchor's value, so that nested aliases do not multiply the work.
    def value_of(node: Node) -> Any:
        match node, _kind(node):
            case ScalarNode(), kind:
                return _scalar(node, kind)
            case SequenceNode(), "seq":
                return [value_of(each) for each in node.value]
            case MappingNode(), "map":
                return members_of(node)
        raise _fault(node, f"JSON has no value for the tag {node.tag}")

    def members_of(node: Node) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, child in node.value:
            if not isinstance(key, ScalarNode):
                raise _fault(key, "a key must be text; put braces and brackets in quotes")
            if _kind(key) == "merge":
                for source in child.value if isinstance(child, SequenceNode) else [child]:
                    if not isinstance(source, MappingNode):
                        raise _fault(key, "<< takes a mapping, or a list of them")
                    merged = value_of(source) | merged
            elif key.value in own:
                raise _fault(key, f"the key {key.value!r} is given twice; keep one")
            else:
                own[key.value] = value_of(child)
        return merged | own

    try:
        root = YAML(typ="safe", pure=True).compose(text)
    except YAMLError as error:
        raise ValueError(str(error)) from None
    return None if root is None else value_of(root)


def _scalar(node: Node, kind: str) -> Any:
    text: str = node.value
    if kind in ("int", "float") and _INTEGER.fullmatch(text):
        return int(text)
    if kind in ("int", "float") and (parts := _FLOAT.fullmatch(text)):
        sign, whole, fraction, exponent = parts.groups("")
        try:
            return read_float(f"{sign}{whole or 0}.{fraction or 0}{exponent}")
        except ValueError:
            raise _fault(node, f"{text} is too large a number; if it is text, quote it") from None
    if kind == "bool":
        return _BOOLEANS.get(text.lower(), text)
    if kind in ("str", "int", "float", "timestamp", "value", "merge"):
        return text
    if kind != "null":
        raise _fault(node, f"JSON has no value for the tag {node.tag}; if it is text, quote it")
    return None


def _kind(node: Node) -> str:
    return str(node.tag).removeprefix("tag:yaml.org,2002:")


def _fault(node: Node, what: str) -> ValueError:
    return ValueError(f"line {node.start_mark.line + 1}: {what}")

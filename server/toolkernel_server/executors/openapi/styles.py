"""Writes a value as its parameter's `style` and `explode` say.

Each piece is escaped before the pieces are joined, so that no value can add a delimiter.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import quote

from toolkernel_server.executors.templates import as_text

escape = partial(quote, safe="")

_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|", "tabDelimited": "\t"}
NAMES = {"simple", "label", "matrix", "form", "deepObject", *_DELIMITERS}


class Style(NamedTuple):
    name: str
    explode: bool


def pairs(name: str, value: Any, style: Style) -> list[tuple[str, str]]:
    """Return the names and the escaped values for a query or a form."""
    if style.name == "deepObject":
        return list(_bracketed(name, value))
    if style.explode and isinstance(value, dict):
        return [(key, each) for key in value for _, each in pairs(key, _flat(value[key]), style)]
    texts = _pieces(value, False, escape)
    if style.explode or not texts:
        return [(name, text) for text in texts]
    delimiter = escape(_DELIMITERS[style.name]) if style.name in _DELIMITERS else ","
    return [(name, delimiter.join(texts))]


def in_a_path(name: str, value: Any, style: Style) -> str:
    texts = _pieces(value, style.explode, escape)
    if style.name == "label":
        return "." + ("." if style.explode else ",").join(texts)
    if style.name != "matrix":
        return (escape(_DELIMITERS[style.name]) if style.name in _DELIMITERS else ",").join(texts)
    if style.explode and isinstance(value, dict):
        return "".join(f";{text}" for text in texts)
    values = texts if style.explode else [",".join(texts)]
    return "".join(f";{escape(name)}={each}".removesuffix("=") for each in values)


def in_a_header(value: Any, style: Style) -> str:
    return _DELIMITERS.get(style.name, ",").join(_pieces(value, style.explode, str))


def _pieces(value: Any, explode: bool, escape: Callable[[str], str]) -> list[str]:
    if isinstance(value, dict):
        both = [(escape(k), escape(as_text(v))) for k, v in value.items() if v is not None]
        return ["=".join(each) for each in both] if explode else [t for each in both for t in each]
    values = value if isinstance(value, list) else [value]
    return [escape(as_text(each)) for each in values if each is not None]


def _flat(value: Any) -> Any:
    return as_text(value) if isinstance(value, dict) else value


def _bracketed(name: str, value: Any) -> Iterator[tuple[str, str]]:
    """OpenAPI defines one level. Deeper ones are written as Rails, PHP and Stripe read them."""
    if isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _bracketed(f"{name}[{key}]", each)
    elif value is not None:
        yield name, escape(as_text(value))

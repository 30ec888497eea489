"""Turns what a tool returns into JSON, or names the place where it cannot."""

import dataclasses
import json
import math
import os
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from toolkernel._shared import exact_json
from toolkernel._shared.artifacts import Media, MediaOutput, describe, label
from toolkernel._shared.text import PIECE, pieces_of, pointer_step, well_formed

# msgspec's own encoder would write NaN as null and bytes as base64, both silently.
_to_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode
_UNCONVERTED = (bytes, bytearray, memoryview)


class OutputError(Exception):
    """The message says which part of the output JSON cannot hold."""


def encode_output(output: object) -> tuple[str, tuple[Media, ...], bool]:
    """Return compact JSON, the media that were taken out, and whether a surrogate was replaced."""
    try:
        if type(output) is str:
            text = well_formed(output)
            return _encode_text(text), (), text != output
        return (str(output), (), False) if type(output) is int else _encode(output)
    except RecursionError:
        raise OutputError("it is nested too deeply, or contains itself") from None
    except Exception as error:
        raise OutputError(_locate(output, error)) from None


def _encode_text(text: str) -> str:
    if len(text) <= PIECE:
        return msgspec.json.encode(text).decode()
    return "".join(['"', *(_encode_text(piece)[1:-1] for piece in pieces_of(text)), '"'])


def _encode(output: object) -> tuple[str, tuple[Media, ...], bool]:
    media: list[Media] = []

    def convert(value: object) -> object:
        if isinstance(value, MediaOutput):
            artifact = describe(value.data, value.name, value.media_type)
            media.append(Media(artifact=artifact, data=value.data))
            return label(artifact)
        return _simpler(value)

    plain = msgspec.to_builtins(output, builtin_types=_UNCONVERTED, enc_hook=convert)
    text = well_formed(written := exact_json.restore(_to_json(plain)))
    return text, tuple(media), text != written


def _simpler(value: Any) -> object:
    """Convert the types that msgspec does not know."""
    if _is_pydantic_model(value):
        # JSON mode knows all of pydantic's types, but turns some NaNs into null.
        dump = value.model_dump(by_alias=True)
        return dump if _has_non_finite(dump) else value.model_dump(mode="json", by_alias=True)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    return as_builtin(value)


def as_builtin(value: object) -> object:
    """Convert a mapping, or a subclass of a scalar. The JSON must then go through `restore`."""
    if type(value) is exact_json.ExactFloat:
        return exact_json.stand_in(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, str):
        return str.__str__(value)
    for builtin in (int, float):
        if isinstance(value, builtin):
            return builtin(value)
    raise TypeError(f"JSON cannot hold a {type(value).__name__}")


def _is_pydantic_model(value: object) -> bool:
    return hasattr(type(value), "__pydantic_serializer__") and hasattr(value, "model_dump")


def _has_non_finite(value: object) -> bool:
    if isinstance(value, float):
        return not math.isfinite(value)
    return any(_has_non_finite(child) for _, child in _children(value))


def _children(value: Any) -> Iterable[tuple[object, object]]:
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, list | tuple | set | frozenset):
        return enumerate(value)
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value).items()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return ((field.name, getattr(value, field.name)) for field in dataclasses.fields(value))
    return dict(value).items() if _is_pydantic_model(value) else ()


def _locate(value: object, error: Exception, path: str = "") -> str:
    for key, child in _children(value):
        try:
            _encode(child)
        except Exception as inner:
            return _locate(child, inner, path + pointer_step(key))
    place = f"the value at {path}" if path else "the value"
    if isinstance(value, float):
        return f"{place} is {value}"
    if isinstance(value, Mapping | int):  # A key has the wrong type, or an integer is too large.
        return f"{place} is refused: {error}"
    return f"{place} is of type {type(value).__name__}"

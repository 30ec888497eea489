"""Schemas in an older manner mean what their authors meant."""

import json

import pytest

from toolkernel_server.config.settings import Limits
from toolkernel_server.inputs.decoding import InputError
from toolkernel_server.inputs.dialects import modernized
from toolkernel_server.inputs.schemas import InputSchema

PAIR = {"items": [{"type": "string"}], "additionalItems": False}


@pytest.mark.parametrize(
    "draft",
    [
        None,
        "http://json-schema.org/draft-04/schema#",
        "http://json-schema.org/draft-07/schema#",
        "urn:own",
    ],
)
@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"minimum": 0, "exclusiveMinimum": True}, 1, 0),
        ({"maximum": 0, "exclusiveMaximum": False}, 0, 1),
        ({"type": "string", "nullable": True}, None, 1),
        ({"enum": ["a"], "nullable": True}, None, "b"),
        ({"allOf": [{"type": "string"}], "nullable": True}, None, 1),
        ({"items": {"type": "string", "nullable": True}}, [None], [1]),
        (PAIR, ["a"], ["a", "b"]),
        ({"properties": {"n": {"required": True}}}, {"n": 1}, {}),
        ({"pattern": r"^[\w-.]+$"}, "a-b.c", "a b"),
    ],
)
def test_each_older_form(draft, schema, good, bad):
    root = {"properties": {"x": schema}} | ({"$schema": draft} if draft else {})
    compiled = InputSchema(modernized(root))
    compiled.accept(json.dumps({"x": good}), True, Limits())
    with pytest.raises(InputError):
        compiled.accept(json.dumps({"x": bad}), True, Limits())


def test_what_only_looks_like_a_schema_is_left_alone():
    lookalike = {"nullable": True, "required": True, "exclusiveMinimum": True}
    schema = {"properties": {"nullable": {"default": lookalike, "enum": [lookalike]}}}
    assert modernized(schema) == schema

"""The forms in which a model is shown schemas and media."""

import base64
import copy

import jsonschema_rs
import pytest

from tests.support.dialect_tools import JPEG, PNG
from toolkernel import Image, ToolResult
from toolkernel._client.dialects.media import attachments
from toolkernel._shared.model_schemas import portable_schema

TEXT, NUMBER = {"type": "string"}, {"type": "integer"}
DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}


def having(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def objects_in(value):
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from objects_in(child)


# Each has a schema, the inputs that it allows, and one that the new form must still refuse.
SCHEMAS = {
    "tagged union": (
        {
            "oneOf": [
                having("kind", "a", kind={"const": 1}, a=TEXT),
                having("kind", kind={"const": 2}),
            ]
        },
        [{"kind": 1, "a": "x"}, {"kind": 2}],
        {"a": "x"},
    ),
    "one of two required": (
        having(a=TEXT, b=TEXT) | {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]},
        [{"a": "x"}, {"b": "x"}],
        {"a": 1},
    ),
    "object or null": ({"anyOf": [having("a", a=TEXT), {"type": "null"}]}, [{"a": "x"}], {}),
    "intersection": (
        {"allOf": [having("a", a=TEXT), having("b", b=NUMBER)]},
        [{"a": "x", "b": 1}],
        {"a": "x"},
    ),
    "negation": (having(a=TEXT) | {"not": {"required": ["b"]}}, [{"a": "x"}], {"a": 1}),
    "recursive reference": (
        {"$ref": "#/$defs/node", "$defs": {"node": having(next={"$ref": "#/$defs/node"})}},
        [{"next": {"next": {}}}],
        {"next": {"next": 1}},
    ),
    "reference into a branch": (
        {"anyOf": [having(a=TEXT), having(b={"$ref": "#/anyOf/0/properties/a"})]},
        [{"a": "x"}, {"b": "x"}],
        {"b": 1},
    ),
    "closed tuple": (
        having(a={"type": "array", "prefixItems": [TEXT, NUMBER], "items": False}),
        [{"a": ["x", 1]}],
        {"a": ["x", 1, 1]},
    ),
    "open tuple": (
        having(a={"type": "array", "prefixItems": [TEXT]}),
        [{"a": ["x", None]}],
        {"a": [1]},
    ),
    "older tuple": (
        DRAFT_7 | having(a={"items": [TEXT, {"$ref": "#/properties/a/items/0"}], "maxItems": 2}),
        [{"a": ["x", "y"]}],
        {"a": ["x", 1]},
    ),
    "nested bare array": (
        having(a={"anyOf": [{"type": ["array", "null"]}]}),
        [{"a": [1, "x"]}, {"a": None}],
        {"a": 1},
    ),
}


@pytest.mark.parametrize(("schema", "allowed", "refused"), SCHEMAS.values(), ids=SCHEMAS)
def test_a_schemas_new_form_is_plain_and_allows_its_inputs(schema, allowed, refused):
    before, shown = copy.deepcopy(schema), portable_schema(schema)
    assert schema == before
    assert shown["type"] == "object"
    assert not shown.keys() & {"anyOf", "oneOf", "allOf", "not", "enum", "$ref"}
    for each in objects_in(shown):
        if "array" in each.get("type", ()) or "items" in each:
            assert isinstance(each["items"], dict)
    for input in allowed:
        assert jsonschema_rs.is_valid(schema, input)
        assert jsonschema_rs.is_valid(shown, input)
    assert not jsonschema_rs.is_valid(shown, refused)


def test_the_rule_that_the_top_loses_is_quoted_for_the_model():
    shown = portable_schema({"description": "A user.", "anyOf": [{"required": ["a"]}, True]})
    assert shown["description"].startswith("A user.\n\n")
    assert shown["description"].endswith('{"anyOf": [{"required": ["a"]}, true]}')


def test_an_ordinary_schema_is_shown_as_it_is():
    data = {"type": "array"}
    schema = having("anyOf", anyOf=TEXT, items={"default": data, "anyOf": [TEXT, {"const": data}]})
    assert portable_schema(schema) == schema
    assert portable_schema({}) == {"type": "object", "properties": {}}


def shown_of(data):
    return attachments(ToolResult.success(Image(data)), {})


WEBP = [  # They are lossy, lossless and extended.
    "UklGRiQAAABXRUJQVlA4IBgAAAAwAQCdASoDAAIAAUAmJaQAA3AA/v02aAA=",
    "UklGRhoAAABXRUJQVlA4TA4AAAAvAkAAAAcQEf0PRET/Aw==",
    "UklGRkYAAABXRUJQVlA4WAoAAAAQAAAAAgAAAQAAQUxQSAcAAAAAAAAAAAAAAFZQOCAYAAAAMAEAnQEqAwACAAFAJiWkAANw"
    "AP79NmgA",
]
IMAGES = [("png", PNG), ("jpeg", JPEG), ("gif", b"GIF87a\x03\x00\x02\x00\x87\x00\x00")]
IMAGES += [("webp", base64.b64decode(each)) for each in WEBP]


@pytest.mark.parametrize(("subtype", "data"), IMAGES, ids=[subtype for subtype, _ in IMAGES])
def test_an_images_type_and_size_are_read_from_its_header(subtype, data):
    [image] = shown_of(data)
    assert (image.subtype, image.longest_side) == (subtype, 3)
    for end in range(len(data)):  # An image that ends within its header is left out.
        assert [each.longest_side for each in shown_of(data[:end])] in ([], [3])

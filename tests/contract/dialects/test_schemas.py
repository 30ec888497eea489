"""The form in which each provider is shown a tool's schema."""

import json

import jsonschema_rs

from tests.support.answering import answer, each_dialect
from tests.support.dialects import (
    schemas,
)
from toolkernel.v1.kernel_pb2 import ListToolsRequest


@each_dialect
def test_a_schema_gets_a_form_that_providers_accept(session, dialect):
    shown = schemas(dialect, session.client.tool_definitions(dialect))
    for schema in shown.values():
        jsonschema_rs.meta.validate(schema)
    assert shown["look_up"].keys() == {"type", "properties", "description"}
    assert shown["look_up"]["type"] == "object"
    assert shown["look_up"]["properties"] == {
        "id": {"type": "integer"},
        "email": {"type": "string"},
    }
    pair = shown["move"]["properties"]["to"]
    assert pair["items"] == {"anyOf": [{"type": "integer"}, {"type": "string"}]}
    assert pair["prefixItems"] == pair["items"]["anyOf"]


def test_the_kernel_validates_against_the_original_schema(session):
    inputs = [("look_up", {"id": 1}), ("look_up", {}), ("move", {"to": [1, "a"]})]
    inputs += [("move", {"to": ["a", 1]})]
    [answered] = answer(session, "anthropic", [("", *each) for each in inputs])
    assert [result["is_error"] for result in answered["content"]] == [False, True, False, True]
    assert "does not match the tool's schema" in answered["content"][1]["content"][0]["text"]


def test_the_server_lists_the_schemas_that_the_dialects_give(server, session):
    def listed(**options):
        tools = server.stub().ListTools(ListToolsRequest(**options)).tools
        return {tool.alias: json.loads(tool.input_schema_json) for tool in tools}

    shown = {t["name"]: t["input_schema"] for t in session.client.tool_definitions("anthropic")}
    assert listed(portable_schemas=True) == shown != listed()

"""Puts the parts of Swagger 2.0 that describe a request into the form of OpenAPI 3."""

from collections.abc import Sequence

from toolkernel_server.executors.http.bodies import FORM, JSON, MULTIPART, media_type_of
from toolkernel_server.executors.openapi.document import Node

_NOT_OF_THE_SCHEMA = ("name", "in", "required", "collectionFormat", "allowEmptyValue")
_STYLES = {"ssv": "spaceDelimited", "pipes": "pipeDelimited", "tsv": "tabDelimited"}


def servers(root: Node) -> list[Node]:
    schemes = root.get("schemes") or ["https"]
    scheme = "https" if "https" in schemes else schemes[0]
    origin = f"{scheme}://{root['host']}" if "host" in root else ""
    return [{"url": origin + root.get("basePath", "")}]


def request_of(
    parameters: Sequence[Node], consumes: Sequence[str]
) -> tuple[list[Node], Node | None]:
    """Return the parameters, and the request body that Swagger has among them."""
    plain = [_parameter(each) for each in parameters if each["in"] not in ("body", "formData")]
    if body := next((each for each in parameters if each["in"] == "body"), None):
        content = {name: {"schema": body.get("schema", {})} for name in consumes or [JSON]}
        return plain, body | {"content": content}
    if fields := [_parameter(each) for each in parameters if each["in"] == "formData"]:
        return plain, _form(fields, [*map(media_type_of, consumes)])
    return plain, None


def _parameter(old: Node) -> Node:
    schema = {key: value for key, value in old.items() if key not in _NOT_OF_THE_SCHEMA}
    if schema.get("type") == "file":
        schema |= {"type": "string", "format": "binary"}
    format = old.get("collectionFormat", "csv")
    style = {"style": _STYLES[format]} if format in _STYLES else {}
    return old | style | {"schema": schema, "explode": format == "multi"}


def _form(fields: Sequence[Node], consumes: Sequence[str]) -> Node:
    has_files = any(field.get("type") == "file" for field in fields)
    is_multipart = has_files or (MULTIPART in consumes and FORM not in consumes)
    required = [field["name"] for field in fields if field.get("required")]
    properties = {field["name"]: field["schema"] for field in fields}
    schema = {"type": "object", "properties": properties, "required": required}
    lists = {field["name"]: field for field in fields if field.get("type") == "array"}
    media = {"schema": schema | {"additionalProperties": False}, "encoding": lists}
    return {"required": bool(required), "content": {MULTIPART if is_multipart else FORM: media}}

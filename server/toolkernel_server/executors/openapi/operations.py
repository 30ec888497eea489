"""Reads one operation: what its request is made of, and which parts of that a model may set.

Each parameter, and each field at the top of a body, has one of three sources. It is fixed by the
config, or withheld because it is a credential or belongs to the transport, or else it is an
argument of the tool. Only arguments are in the schema.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from toolkernel_server.executors.http.bodies import FORM, JSON, MULTIPART, is_json, media_type_of
from toolkernel_server.executors.http.headers import ROUTING_HEADERS
from toolkernel_server.executors.openapi import styles, swagger
from toolkernel_server.executors.openapi.credentials import Credentials
from toolkernel_server.executors.openapi.document import Document, Node, UnservableError
from toolkernel_server.executors.openapi.schemas import COMBINERS, SchemaBuilder
from toolkernel_server.executors.openapi.styles import Style

PLACEHOLDER = re.compile(r"\{([^{}/]+)\}")

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_OF_THE_TRANSPORT = {
    *ROUTING_HEADERS,
    *("accept", "accept-encoding", "content-type", "content-encoding", "idempotency-key"),
    *("x-forwarded-host", "forwarded", "upgrade", "te", "expect", "traceparent", "tracestate"),
}


class Parameter(NamedTuple):
    name: str
    place: str
    style: Style
    is_json: bool = False
    argument: str | None = None
    """This is its name in the tool's input. It is None if the config fixes its value."""


class RequestBody(NamedTuple):
    content_type: str
    styles: Mapping[str, Style]
    files: Mapping[str, str]
    """These fields hold bytes, of these media types."""
    fixed: Sequence[str]
    withheld: Sequence[str]


@dataclass
class Operation:
    method: str
    path: str
    description: str
    parameters: list[Parameter] = field(default_factory=list)
    body: RequestBody | None = None
    input_schema: Node = field(default_factory=dict)
    unfilled: set[str] = field(default_factory=set)
    """These credentials are withheld from the model, and nothing in the config gives them."""
    reserved: set[str] = field(default_factory=set)
    """An object that is spread over the query cannot have these keys."""


class OperationReader:
    def __init__(
        self, document: Document, fixed: Collection[str], headers: Collection[str]
    ) -> None:
        """`headers` are the names of those that the config sets on every request."""
        self._document = document
        self._fixed = fixed
        self._headers = {name.lower() for name in headers}
        self._credentials = Credentials(document)

    def read(self, method: str, path: str, item: Node, own: Node) -> Operation:
        """This raises UnservableError."""
        if not path.startswith("/"):
            raise UnservableError("its path does not begin with a slash")
        texts = dict.fromkeys(str(own.get(key) or "").strip() for key in ("summary", "description"))
        description = "\n\n".join(filter(None, texts)) or f"{method.upper()} {path}"
        operation = Operation(method.upper(), path.partition("#")[0], description)
        operation.reserved = {*self._fixed, *self._credentials.key_names}
        declared, body = self._request_of(operation.path, item, own)
        builder, properties, required = SchemaBuilder(self._document), {}, []
        taken = {"body"} if body else set()
        for each in declared:
            if argument := self._add_parameter(operation, each, taken):
                taken.add(argument)
                properties[argument] = _described(builder.add(_schema_of(each)), each)
                required += [argument] if each.get("required") or each["in"] == "path" else []
        if body:
            schema, is_required = self._add_body(operation, body, builder)
            properties["body"] = _described(schema, body)
            required += ["body"] if is_required else []
        operation.input_schema = {
            "type": "object",
            "properties": properties,
            **({"required": required} if required else {}),
            "additionalProperties": False,
            **({"$defs": builder.definitions} if builder.definitions else {}),
        }
        return operation

    def _request_of(self, path: str, item: Node, own: Node) -> tuple[list[Node], Node | None]:
        root, resolved = self._document.root, self._document.resolved
        listed = map(resolved, [*(item.get("parameters") or ()), *(own.get("parameters") or ())])
        by_place = {_key(each): each for each in listed}  # The operation's override its path's.
        declared, body = list(by_place.values()), resolved(own.get("requestBody"))
        if self._document.is_swagger:
            declared, body = swagger.request_of(
                declared, own.get("consumes") or root.get("consumes") or ()
            )
        in_path = PLACEHOLDER.findall(path)
        by_place = {_key(p): p for p in declared if p["in"] != "path" or p["name"] in in_path}
        for name in in_path:
            by_place.setdefault(("path", name), {"name": name, "in": "path"})
        for key in self._credentials.api_keys_of(own):
            declared_too = by_place.get(_key(key), {})
            is_required = key["required"] or declared_too.get("required")
            by_place[_key(key)] = declared_too | key | {"required": is_required}
        ordered = sorted(by_place.values(), key=lambda each: each["in"] != "path")
        return ordered, body if body and body.get("content") else None

    def _add_parameter(self, operation: Operation, each: Node, taken: set[str]) -> str | None:
        """Return the parameter's name in the tool's input, if it is an argument."""
        name, place = each["name"], each["in"]
        if place not in ("path", "query", "header", "cookie"):
            raise UnservableError(f"its parameter {name!r} is in {place!r}, which is not known")
        if place == "header" and not _HEADER_NAME.fullmatch(name):
            raise UnservableError(f"{name!r} cannot be a header's name")
        if place == "header":  # A header's name has no case, so `fixed` may spell it otherwise.
            name = next((key for key in self._fixed if key.lower() == name.lower()), name)
        style = _style_of(each, "form" if place in ("query", "cookie") else "simple")
        parameter = Parameter(name, place, style, "json" in "".join(each.get("content", ())))
        operation.reserved |= {name} if place == "query" else set()
        if name in self._fixed:
            operation.parameters.append(parameter)
        elif place == "header" and name.lower() in {*self._headers, *_OF_THE_TRANSPORT}:
            pass
        elif place == "cookie" or (place != "path" and self._credentials.includes(name, each)):
            operation.unfilled |= {name} if each.get("required") else set()
        else:
            argument = f"{place}_{name}" if name in taken else name
            operation.parameters.append(parameter._replace(argument=argument))
            return argument
        return None

    def _add_body(
        self, operation: Operation, body: Node, builder: SchemaBuilder
    ) -> tuple[Any, bool]:
        """Return the schema of the argument `body`, and whether a call must have it."""
        content_type, media = min(body["content"].items(), key=lambda each: _rank(each[0]))
        schema, encoding = (media or {}).get("schema", {}), (media or {}).get("encoding", {})
        whole = self._document.resolved(schema)
        if _rank(content_type) == _RAW:
            if not isinstance(whole, dict) or _is_structured(whole):
                raise UnservableError(f"its body is {content_type}, which cannot be made from JSON")
            whole = schema = {"format": "binary", **whole, "type": "string"}
            content_type = "application/octet-stream" if "*" in content_type else content_type
        elif "*" in content_type:
            content_type = JSON
        fields = builder.properties_of(schema)
        is_form = media_type_of(content_type) in (FORM, MULTIPART)
        fixed = [name for name in fields if name in self._fixed]
        # A form's fields are like parameters. In any other body, a token is likely to be data.
        suspects = {n: each for n, each in fields.items() if is_form and n not in fixed}
        withheld = [n for n, each in suspects.items() if self._credentials.includes(n, each)]
        operation.unfilled.update(withheld)
        operation.body = RequestBody(
            content_type,
            {
                n: _style_of(e, "form")
                for n, e in encoding.items()
                if e.keys() & {"style", "explode"}
            },
            {n: _file_type(encoding.get(n, {})) for n, each in fields.items() if _is_file(each)},
            fixed,
            withheld,
        )
        copy = builder.add(whole, [*fixed, *withheld])
        if is_form or fixed:
            copy = {**(copy if isinstance(copy, dict) else {}), "type": "object"}
        if not (fixed or withheld) or copy.keys() & COMBINERS:
            return copy, bool(body.get("required"))
        # A body with a fixed field is always sent, but it needs an argument only for the others.
        return copy, bool((fixed or body.get("required")) and copy.get("required"))


_RAW = 3


def _is_structured(schema: Node) -> bool:
    has_parts = schema.keys() & {"properties", "items", *COMBINERS}
    return bool(schema["type"] != "string" if "type" in schema else has_parts)


def _rank(content_type: str) -> int:
    """Of the types that an operation takes, the one that loses least of a JSON value is used."""
    media_type = media_type_of(content_type)
    if is_json(media_type) or media_type == "*/*":
        return 0
    return {FORM: 1, MULTIPART: 2}.get(media_type, _RAW)


def _key(parameter: Node) -> tuple[str, str]:
    place, name = parameter["in"], parameter["name"]
    return place, name.lower() if place == "header" else name


def _style_of(declared: Node, default: str) -> Style:
    if (name := declared.get("style", default)) not in styles.NAMES:
        raise UnservableError(f"it has the style {name!r}, which is not known")
    return Style(name, bool(declared.get("explode", name == "form")))


def _schema_of(parameter: Node) -> Any:
    media = next(iter(parameter.get("content", {}).values()), parameter)
    return media.get("schema", {"type": "string"})


def _described(schema: Any, declared: Node) -> Any:
    if declared.get("description") and isinstance(schema, dict):
        return {"description": declared["description"]} | schema
    return schema


def _is_file(schema: Node) -> bool:
    each = schema.get("items", schema)
    return isinstance(each, dict) and (each.get("format") == "binary" or "contentMediaType" in each)


def _file_type(encoding: Node) -> str:
    first = str(encoding.get("contentType", "")).partition(",")[0].strip()
    return first if re.fullmatch(r"[\w.+-]+/[\w.+-]+", first) else "application/octet-stream"

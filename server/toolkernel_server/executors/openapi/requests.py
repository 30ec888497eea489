"""Builds an operation's request from a call's arguments. Whatever does not fit is an InputError."""

import base64
import binascii
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import unquote

import httpx2

from toolkernel._shared import exact_json
from toolkernel_server.executors.http import bodies
from toolkernel_server.executors.http.bodies import FORM, MULTIPART, Body, Part, media_type_of
from toolkernel_server.executors.http.headers import header_value, with_secrets
from toolkernel_server.executors.http.upstream import Request
from toolkernel_server.executors.openapi import styles
from toolkernel_server.executors.openapi.credentials import is_named_like_one
from toolkernel_server.executors.openapi.operations import PLACEHOLDER, Operation, RequestBody
from toolkernel_server.executors.templates import as_text
from toolkernel_server.inputs.decoding import InputError

_DATA_URL = re.compile(r"data:([\w.+-]+/[\w.+-]+)?(?:;[\w.+=-]+)*;base64,")
_REPEATED = styles.Style("form", explode=True)


class FixedValues:
    """A secret is looked up only if the operation uses it."""

    def __init__(self, values: Mapping[str, Any], secrets: Mapping[str, str]) -> None:
        self._values = values
        self._secrets = secrets

    def __getitem__(self, name: str) -> Any:
        value = self._values[name]
        return with_secrets(value, self._secrets) if isinstance(value, str) else value


def build(
    operation: Operation, base_url: str, arguments: Mapping[str, Any], fixed: FixedValues
) -> Request:
    in_path: dict[str, str] = {}
    path, _, literal_query = operation.path.partition("?")
    query, cookies, headers = [literal_query] if literal_query else [], [], {}
    for name, place, style, is_json, argument in operation.parameters:
        value = fixed[name] if argument is None else arguments.get(argument)
        if value is None:
            continue
        value = exact_json.encode(value).decode() if is_json else value
        if place == "path":
            in_path[name] = styles.in_a_path(name, value, style)
        elif place == "header":
            headers[name] = header_value(name, styles.in_a_header(value, style))
        elif place == "cookie":
            cookies.append(f"{name}={styles.escape(as_text(value))}")
        else:
            query += _written(styles.pairs(name, value, style), name, operation.reserved)
    if cookies:
        headers["Cookie"] = "; ".join(cookies)
    path = "/".join(_segment(each, in_path) for each in path.split("/"))
    try:
        url = httpx2.URL(base_url + path + ("?" if query else "") + "&".join(query))
    except httpx2.InvalidURL as error:
        raise InputError(f"The arguments do not fit in a URL: {error}.") from None
    return Request(operation.method, url, headers, _body(operation.body, arguments, fixed))


def _written(pairs: Iterable[tuple[str, str]], own_name: str, reserved: set[str]) -> Iterator[str]:
    """An object that is spread out gives pairs of other names, which a model has chosen."""
    for name, text in pairs:
        if name != own_name and (name in reserved or is_named_like_one(name)):
            raise InputError(f"The key {name!r} cannot be set there.")
        yield f"{styles.escape(name)}={text}"


def _segment(template: str, values: Mapping[str, str]) -> str:
    names = PLACEHOLDER.findall(template)
    text = PLACEHOLDER.sub(lambda placeholder: values.get(placeholder[1], ""), template)
    # A server would read these as another resource, however they were escaped.
    if names and (text in (".", "..") or not all(map(values.get, names))):
        raise InputError(f"The argument {names[0]!r} cannot be empty, '.' or '..'.")
    return text


def _body(
    body: RequestBody | None, arguments: Mapping[str, Any], fixed: FixedValues
) -> Body | None:
    if body is None or not ("body" in arguments or body.fixed):
        return None
    value, reserved = arguments.get("body"), {*body.fixed, *body.withheld}
    media_type = media_type_of(body.content_type)
    is_form = media_type in (FORM, MULTIPART)
    for name in value if isinstance(value, dict) else ():
        if name in reserved or (is_form and is_named_like_one(name)):
            raise InputError(f"The field {name!r} of the body cannot be set.")
    if body.fixed:
        value = {**(value or {}), **{name: fixed[name] for name in body.fixed}}
    if bodies.is_json(media_type):
        return Body(body.content_type, exact_json.encode(value))
    if media_type == FORM:
        return Body(body.content_type, "&".join(_form(body, value or {}, reserved)).encode())
    if media_type == MULTIPART:
        return bodies.multipart(_parts(body, value or {}))
    return Body(body.content_type, _file("body", value or "", "").data)


def _form(body: RequestBody, fields: Mapping[str, Any], reserved: set[str]) -> Iterator[str]:
    """Without a style, a list repeats its name and an object is written as JSON."""
    for name, value in fields.items():
        plain = as_text(value) if isinstance(value, dict) and name not in body.styles else value
        pairs = styles.pairs(name, plain, body.styles.get(name, _REPEATED))
        yield from _written(pairs, name, reserved)


def _parts(body: RequestBody, fields: Mapping[str, Any]) -> Iterator[Part]:
    for name, value in fields.items():
        if (style := body.styles.get(name)) and not style.explode and name not in body.files:
            yield from (Part(k, unquote(v).encode()) for k, v in styles.pairs(name, value, style))
            continue
        for _, each in bodies.items_of({name: value}):
            is_file = name in body.files
            yield (
                _file(name, as_text(each), body.files[name])
                if is_file
                else bodies.part_of(name, each)
            )


def _file(name: str, text: str, media_type: str) -> Part:
    if not (prefix := _DATA_URL.match(text)):
        return Part(name, text.encode(), media_type, is_file=True)
    try:
        data = base64.b64decode(text[prefix.end() :], validate=True)
    except (binascii.Error, ValueError):
        raise InputError(f"The data: URL in {name!r} does not hold base64.") from None
    return Part(name, data, prefix[1] or media_type, is_file=True)

"""Turns a page into a response, and serves the files in `assets/`."""

import hashlib
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import partial
from http import HTTPStatus
from importlib.resources import files
from pathlib import PurePath

import jinja2
from markupsafe import Markup

from toolkernel_server.concurrency.threads import run_on_thread
from toolkernel_server.transports.http.console import terminal, text
from toolkernel_server.transports.http.exchange import Exchange

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; media-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
HEADERS = {
    "content-security-policy": _POLICY,
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",  # With no-referrer, a form's Origin would be "null".
    "cache-control": "no-store",
}
_ASSET_TYPES = {
    ".css": "text/css; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".svg": "image/svg+xml",
}
ASSETS = {
    file.name: file.read_bytes()
    for file in sorted((files(__package__) / "assets").iterdir(), key=str)
    if PurePath(file.name).suffix in _ASSET_TYPES
}
_IMPORT = re.compile(rb'( from "\./[\w-]+\.js)"')
_VERSION = hashlib.sha256(b"".join(ASSETS.values())).hexdigest()[:12]


class Page:
    def __init__(self, template: str, /, **values: object) -> None:
        self.template = template
        self.values = values


def _finalize(value: object) -> object:
    """A template escapes by hand, with `|e`, what must stay exact, such as a field's value."""
    is_plain = isinstance(value, str) and not isinstance(value, Markup)
    return text.spelt_out(str(value)) if is_plain else value


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(str(__package__)),
    autoescape=True,
    finalize=_finalize,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals["asset_version"] = _VERSION
_templates.filters |= {
    "json_block": text.json_block,
    "exact": text.exact,
    "terminal_spans": terminal.spans,
    "has_invisible": text.has_invisible,
    "clock": text.clock,
    "duration": text.duration,
    "size": text.size,
    "words": text.words,
    "number": "{:,}".format,
}


async def send_page(
    exchange: Exchange,
    scope: str,
    page: Page,
    frame: Mapping[str, object],
    status: int = HTTPStatus.OK,
) -> None:
    """`frame` has the values of the layout. A page can be large, so it is made on a thread."""
    html = await run_on_thread(scope, partial(_render, page, frame))
    await exchange.respond(status, html, "text/html; charset=utf-8", HEADERS)


def _render(page: Page, frame: Mapping[str, object]) -> bytes:
    template = _templates.get_template(f"{page.template}.html")
    return template.render(frame, now=datetime.now(UTC), **page.values).encode()


async def redirect(exchange: Exchange, url: str) -> None:
    await exchange.respond(HTTPStatus.SEE_OTHER, b"", "text/plain", HEADERS | {"location": url})


async def send_asset(name: str, exchange: Exchange) -> None:
    """A browser keeps an asset for good, so each link to one has the version, as does an import."""
    content = _IMPORT.sub(rf'\1?v={_VERSION}"'.encode(), ASSETS[name])
    headers = HEADERS | {"cache-control": "max-age=31536000, immutable"}
    await exchange.respond(HTTPStatus.OK, content, _ASSET_TYPES[PurePath(name).suffix], headers)

"""The console's routes, and what comes before and after each: signing in, forgery and errors."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from urllib.parse import urlencode

from toolkernel import KernelError
from toolkernel_server.api.dispatch import Api
from toolkernel_server.errors import invalid
from toolkernel_server.transports.http.console import cookies, rendering
from toolkernel_server.transports.http.console.cookies import SignIn
from toolkernel_server.transports.http.console.rendering import Page, redirect, send_page
from toolkernel_server.transports.http.console.screens import (
    artifacts,
    call,
    calls,
    inbox,
    ledger,
    output,
    overview,
    plans,
    session,
    tools,
)
from toolkernel_server.transports.http.console.text import spelt_out
from toolkernel_server.transports.http.console.visit import Form, Visit, read_fields, read_form
from toolkernel_server.transports.http.errors import DisconnectedError, HttpError, failure_of
from toolkernel_server.transports.http.exchange import Exchange
from toolkernel_server.transports.http.origins import is_from_our_own_page
from toolkernel_server.units import KIB

_Serve = Callable[[Exchange], Awaitable[None]]
_Screen = Callable[[Visit], Awaitable[Page]]
_SendFile = Callable[[Visit, Exchange], Awaitable[None]]
_Action = Callable[[Visit, Form], Awaitable[str | tuple[Page, HTTPStatus]]]
"""It returns the address to show next, unless the form's own address has one in `back`. If it has
done nothing, it may return its form's page instead."""

_FORM = "application/x-www-form-urlencoded"
_MAX_SIGN_IN_BYTES = 16 * KIB
_MAX_OTHER_FIELDS_BYTES = 64 * KIB
_MAX_NAME_LENGTH = 60


async def _account(visit: Visit) -> Page:
    return Page("sign_in", problem="", back="")


PAGES: dict[str, _Screen] = {
    "": inbox.show,
    "overview": overview.show,
    "calls": calls.show,
    "call": call.show,
    "session": session.show,
    "view": session.show_view,
    "plans": plans.show_runs,
    "run": plans.show_run,
    "ledger": ledger.show,
    "tools": tools.show_tools,
    "tool": tools.show_tool,
    "account": _account,
}
ACTIONS: dict[str, _Action] = {
    "decide": inbox.decide,
    "resolve": inbox.resolve,
    "cancel": call.cancel,
    "cancel-session": session.cancel,
    "erase": session.erase,
    "cancel-run": plans.cancel,
    "resume-run": plans.resume,
    "try": tools.try_tool,
    "repeat": tools.try_again,
    "disable": tools.disable,
    "enable": tools.enable,
}


class Console:
    def __init__(self, api: Api) -> None:
        self._api = api

    def routes(self) -> dict[str, tuple[Sequence[str], _Serve]]:
        """Return the methods and the handler for each path."""
        gets: dict[str, _Serve] = {
            **{path: partial(self._show, screen) for path, screen in PAGES.items()},
            **{f"assets/{name}": partial(rendering.send_asset, name) for name in rendering.ASSETS},
            "artifact": partial(self._send_file, artifacts.send),
            "output": partial(self._send_file, output.send),
            "sequence": self._send_sequence,
            "verdict": self._send_verdict,
        }
        posts: dict[str, _Serve] = {
            **{path: partial(self._act, action) for path, action in ACTIONS.items()},
            "sign-in": self._sign_in,
            "sign-out": self._sign_out,
        }
        return {
            f"/{path}": (methods, partial(self._with_error_pages, serve))
            for methods, table in ((("GET", "HEAD"), gets), (("POST",), posts))
            for path, serve in table.items()
        }

    async def _with_error_pages(self, serve: _Serve, exchange: Exchange) -> None:
        try:
            if exchange.asgi_scope["method"] == "POST":
                _check_not_forged(exchange)
            await serve(exchange)
        except DisconnectedError:
            raise
        except Exception as error:
            if exchange.has_started:
                raise
            await self._show_error(exchange, error)

    async def _show_error(self, exchange: Exchange, error: Exception) -> None:
        status, http_status, headers = failure_of(error)
        exchange.response_headers |= headers
        visit, problem = None, f"{status.message[:1].upper()}{status.message[1:].rstrip('.')}."
        is_signing_in = exchange.asgi_scope["path"] == "/sign-in"
        if http_status is HTTPStatus.UNAUTHORIZED or is_signing_in:
            exchange.response_headers["www-authenticate"] = "Bearer"
            has_tried = is_signing_in or cookies.read(exchange).token
            page = Page("sign_in", problem=problem if has_tried else "", back=_way_back(exchange))
        else:
            page = Page("error", status=http_status, problem=problem)
            with suppress(KernelError):
                visit = await Visit.begin(self._api, exchange, {}, cookies.read(exchange))
            with suppress(KernelError):
                visit = await self._visit(exchange)
        await _send_without_a_frame(exchange, visit, page, http_status)

    async def _visit(self, exchange: Exchange) -> Visit:
        return await Visit.begin(self._api, exchange, _query(exchange), cookies.read(exchange))

    async def _show(self, screen: _Screen, exchange: Exchange) -> None:
        if token := _query(exchange).get("token"):
            return await self._take_startup_token(exchange, token)
        visit = await self._visit(exchange)
        # This comes first, so that a change while the page is read is seen as a later one.
        waiting, sequence = await inbox.count(visit)
        scopes = await visit.kernel.list_scopes() if visit.caller.all_scopes else []
        frame = {"visit": visit, "waiting": waiting, "scopes": scopes, "sequence": sequence}
        return await send_page(exchange, visit.caller.scope, await screen(visit), frame)

    async def _act(self, action: _Action, exchange: Exchange) -> None:
        visit = await self._visit(exchange)
        # A form holds at most one input, each byte of which may be escaped as three.
        max_bytes = 3 * self._api.limits.max_input_bytes + _MAX_OTHER_FIELDS_BYTES
        form = read_form(await exchange.read_body(visit.caller.scope, max_bytes))
        outcome = await action(visit, form)
        if isinstance(outcome, str):
            await redirect(exchange, _own_page(visit.text("back")) or outcome)
        else:
            await _send_without_a_frame(exchange, visit, *outcome)

    async def _send_sequence(self, exchange: Exchange) -> None:
        """Tell where the scope's log ends. Unlike a watch, this needs no role and no connection."""
        page = await (await self._visit(exchange)).kernel.list_calls(page_size=1)
        await exchange.respond_json(page.sequence, headers=rendering.HEADERS)

    async def _send_verdict(self, exchange: Exchange) -> None:
        verdict = await inbox.verdict(await self._visit(exchange))
        await exchange.respond_json(spelt_out(verdict), headers=rendering.HEADERS)

    async def _send_file(self, send: _SendFile, exchange: Exchange) -> None:
        await send(await self._visit(exchange), exchange)

    async def _take_startup_token(self, exchange: Exchange, token: str) -> None:
        """A configured token is never taken from an address, which logs and histories keep."""
        sign_in = SignIn(token, cookies.read(exchange).name)
        with suppress(KernelError):
            visit = await Visit.begin(self._api, exchange, {}, sign_in)
            if not visit.caller.name and visit.may("Decide"):
                cookies.write(exchange, sign_in)
                return await redirect(exchange, "./")
        problem = "The token in this address is not the one that this server printed as it started."
        page = Page("sign_in", problem=problem, back="")
        return await _send_without_a_frame(exchange, None, page, HTTPStatus.UNAUTHORIZED)

    async def _sign_in(self, exchange: Exchange) -> None:
        if int(exchange.headers.get("content-length", _MAX_SIGN_IN_BYTES)) >= _MAX_SIGN_IN_BYTES:
            raise invalid("the token is too long for a cookie; have a proxy send it as a header")
        form = read_form(await exchange.read_body(""))
        token, name = form.get("token", "").strip(), form.get("name", "").strip()
        sign_in = SignIn(token or cookies.read(exchange).token, name[:_MAX_NAME_LENGTH])
        visit = await Visit.begin(self._api, exchange, {}, sign_in)
        if token and not visit.is_signed_in:
            raise HttpError("UNAUTHENTICATED", "that is not the token that this server printed")
        cookies.write(exchange, sign_in)
        await redirect(exchange, _way_back(exchange) or "./")

    async def _sign_out(self, exchange: Exchange) -> None:
        cookies.write(exchange, SignIn())
        await redirect(exchange, "./")


async def _send_without_a_frame(
    exchange: Exchange, visit: Visit | None, page: Page, status: int
) -> None:
    """Send a page that needs nothing from the store, and does not update itself."""
    frame = {"visit": visit, "waiting": 0, "scopes": (), "sequence": None}
    await send_page(exchange, visit.caller.scope if visit else "", page, frame, status)


def _query(exchange: Exchange) -> dict[str, str]:
    return read_fields(exchange.asgi_scope["query_string"])


def _check_not_forged(exchange: Exchange) -> None:
    """A browser sends Origin with every POST, and no page can change it.

    Even the pages in `http_origins` are refused, because they were not given the person's rights.
    """
    if not is_from_our_own_page(exchange):
        raise HttpError("PERMISSION_DENIED", "only the console's own pages may send this form")
    exchange.require_media_type([_FORM])


def _own_page(url: str) -> str:
    """Return the address if it is one of the console's pages, and otherwise nothing."""
    path, _, query = url.removeprefix("./").partition("?")
    if not url or path not in PAGES:
        return ""
    return f"./{path}?{urlencode(read_fields(query.encode()))}".removesuffix("?")


def _way_back(exchange: Exchange) -> str:
    """Return the page that a person was going to when they were asked to sign in."""
    with suppress(KernelError):
        query = _query(exchange)
        here = f".{exchange.asgi_scope['path']}?{urlencode(query)}"
        return _own_page(here) or _own_page(query.get("back", ""))
    return ""

"""One request to the console: who makes it, what it asks for, and its way to the API."""

from collections.abc import Mapping
from typing import Self
from urllib.parse import parse_qsl, quote, urlencode

from toolkernel import AsyncClient, CallRef, Refusal, RefusedError, ToolCall
from toolkernel._shared.transport import SCOPE_HEADER
from toolkernel.v1.kernel_pb2 import GetCallerRequest, GetCallerResponse
from toolkernel_server.api.dispatch import Api
from toolkernel_server.api.rpcs import OPERATIONS
from toolkernel_server.errors import invalid
from toolkernel_server.transports.http.console.cookies import SignIn
from toolkernel_server.transports.http.exchange import Exchange
from toolkernel_server.transports.in_process import InProcessTransport

Form = Mapping[str, str]

_MAX_FIELDS = 1000
_MAX_NUMBER = 2**31 - 1


def read_fields(encoded: bytes) -> dict[str, str]:
    try:
        return dict(parse_qsl(encoded.decode(), errors="strict", max_num_fields=_MAX_FIELDS))
    except ValueError as error:
        raise invalid(f"the address or the form cannot be read: {error}") from None


def read_form(body: bytes) -> Form:
    """This is `read_fields` for megabytes, where `parse_qsl` takes a second and 300 MB.

    It refuses a stray percent sign, which no browser sends.
    """
    if len(fields := body.split(b"&", _MAX_FIELDS)) > _MAX_FIELDS:
        raise invalid(f"the form has over {_MAX_FIELDS:,} fields")
    pairs = (field.partition(b"=") for field in fields)
    try:
        return {_unquoted(name): _unquoted(value) for name, _, value in pairs if value}
    except UnicodeError:
        raise invalid("the form cannot be read: it is not percent-encoded UTF-8") from None


def _unquoted(text: bytes) -> str:
    escaped = text.replace(b"+", b" ").replace(b"\\", b"%5C").replace(b"%", b"\\x")
    return escaped.decode("unicode_escape").encode("latin-1").decode()


def too_late(message: str) -> RefusedError:
    """Return the error for a form whose page was out of date."""
    return RefusedError(Refusal.ALREADY_EXISTS, message)


class Visit:
    def __init__(
        self,
        query: Mapping[str, str],
        sign_in: SignIn,
        transport: InProcessTransport,
        caller: GetCallerResponse,
    ) -> None:
        self.query = query
        self.actor = sign_in.name
        self.has_token = bool(sign_in.token)
        self.caller = caller
        self.transport = transport
        self.kernel = AsyncClient(reconnect_timeout=0, _transport=transport)

    @classmethod
    async def begin(
        cls, api: Api, exchange: Exchange, query: Mapping[str, str], sign_in: SignIn
    ) -> Self:
        """Without a token in the cookie, the request's own header or certificate counts."""
        given = exchange.headers.get("authorization")
        authorization = f"Bearer {sign_in.token}" if sign_in.token else given
        headers = {"authorization": authorization} if authorization else {}

        async def identify() -> tuple[InProcessTransport, GetCallerResponse]:
            transport = InProcessTransport(api, dict(headers), exchange.certificate_names)
            return transport, await transport.unary("GetCaller", GetCallerRequest())

        transport, caller = await identify()
        if (scope := query.get("scope", caller.scope)) != caller.scope:
            if not caller.all_scopes:
                message = f"this page is in the scope {scope[:128]!r}, and you are signed in to "
                raise RefusedError(Refusal.PERMISSION_DENIED, f"{message}{caller.scope!r}")
            headers[SCOPE_HEADER] = quote(scope)
            transport, caller = await identify()
        exchange.tenant = caller.scope
        return cls(query, sign_in, transport, caller)

    @property
    def signature(self) -> str:
        """Return the name under which the API records this visitor's actions."""
        return " via ".join(filter(None, [self.actor, self.caller.name])) or "anonymous"

    @property
    def is_signed_in(self) -> bool:
        """A server without credentials takes an old start-up token for no token at all."""
        return bool(self.caller.name) or self.may("Decide")

    def signed(self, reason: str) -> str:
        """Return the reason for a cancel, which has no other place for a name."""
        return f"{reason} ({self.signature})" if reason else f"{self.signature} cancelled it"

    def may(self, operation: str) -> bool:
        return not OPERATIONS[operation].roles.isdisjoint(self.caller.roles)

    def text(self, name: str) -> str:
        return self.query.get(name, "")

    def number(self, name: str) -> int:
        try:
            if abs(number := int(self.query.get(name, 0))) <= _MAX_NUMBER:
                return number
        except ValueError:
            pass
        raise invalid(f"{name} in the address is not a number that fits in 32 bits")

    def call_ref(self) -> CallRef:
        return CallRef(
            id=self.text("id"), session_id=self.text("session"), turn=self.number("turn")
        )

    def url(self, path: str, /, **parameters: object) -> str:
        """Return a link that stays in this scope. Parameters that are empty are left out."""
        scope = self.caller.scope if self.caller.name else ""
        query = urlencode({k: v for k, v in (parameters | {"scope": scope}).items() if v})
        return f"./{path}?{query}" if query else f"./{path}"

    def url_with(self, path: str, /, **changes: object) -> str:
        return self.url(path, **{**self.query, **changes})

    def call_url(self, call: ToolCall | CallRef, path: str = "call", **more: object) -> str:
        return self.url(path, id=call.id, session=call.session_id, turn=call.turn, **more)

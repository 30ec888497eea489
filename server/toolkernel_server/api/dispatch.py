"""The only way from a transport to an operation.

A request takes two steps. `Api.authorize` takes its headers, finds out who is calling, and checks
their role. It returns an `Authorized`, which parses the request, checks its limits and its scope's
quotas, and runs that one operation as that caller. The steps are separate so that a transport need
not read the body of a request that will be refused.

A transport never holds a `Caller` or an operation's implementation, so it can neither choose the
scope nor skip the check. Both steps raise RefusedError or UnavailableError. Any other exception is
a fault of the server, and `status.describe` says what a remote caller may be told of it.
"""

import copy
import hmac
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping
from contextlib import aclosing
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from google.protobuf.message import Message
from msgspec.structs import replace

from toolkernel import Refusal, RefusedError, UnavailableError
from toolkernel._shared.transport import SCOPE_HEADER
from toolkernel_server.api.execute_service import ExecuteService
from toolkernel_server.api.kernel_service import KernelService
from toolkernel_server.api.list_service import ListService
from toolkernel_server.api.operator_service import OperatorService, Reload
from toolkernel_server.api.parsing import RequestParser
from toolkernel_server.api.plan_service import PlanService
from toolkernel_server.api.quotas import Quotas
from toolkernel_server.api.rpcs import OPERATIONS, Kind
from toolkernel_server.auth.authentication import Authenticator
from toolkernel_server.calls.callers import ANONYMOUS, ANONYMOUS_AGENT, READING, Caller
from toolkernel_server.config.credentials import Credentials, Role, check_scope
from toolkernel_server.errors import StoreError, invalid
from toolkernel_server.kernel.kernel import Kernel
from toolkernel_server.model_views.service import ViewService
from toolkernel_server.plans.service import RunService

_Credential = tuple[Mapping[str, str], Iterable[str]]
"""These are a request's headers, and the names in its client certificate."""


class Authorized:
    """One operation that one caller may run.

    Its methods drop the request as soon as they have passed it on, because a call may wait for
    hours and its input may be large. A stream likewise drops each response before it waits for the
    next. A transport should keep neither.
    """

    __slots__ = ("_api", "_caller", "_credential", "_name", "_version")

    def __init__(
        self, api: "Api", name: str, caller: Caller, credential: _Credential, version: int
    ) -> None:
        """`version` is that of the server's credentials when these were checked."""
        self._api = api
        self._name = name
        self._caller = caller
        self._credential = credential
        self._version = version

    @property
    def scope(self) -> str:
        """A transport needs the tenant in order to share its own resources fairly."""
        return self._caller.scope

    def on_recorded(self, callback: Callable[[], None]) -> None:
        """Have the callback called once the request is stored, or its stream has begun.

        It may be called several times, and is not called if the request ends before then.
        """
        self._caller = replace(self._caller, on_recorded=callback)

    def parse(self, data: bytes) -> Awaitable[Message]:
        """Read the operation's request from protobuf's binary form."""
        return self._api._parser.parse(self.scope, data, OPERATIONS[self._name].request_type)

    async def unary(self, request: Message) -> Message:
        scope, operation, quotas = self._caller.scope, OPERATIONS[self._name], self._api._quotas
        weight, end_turn = quotas.open(scope, operation, request), None
        try:
            if operation.kind is Kind.READ:
                end_turn = await quotas.turn_to_read(scope)
            answering = self._begin(request)
            del request
            response: Message = await answering
        except StoreError as error:
            raise UnavailableError(str(error)) from None
        finally:
            quotas.close(scope, operation, weight)
            if end_turn:
                end_turn()
        return response

    async def stream(self, request: Message) -> AsyncGenerator[Message, None]:
        caller, operation, quotas = self._caller, OPERATIONS[self._name], self._api._quotas
        weight, end_turn = quotas.open(caller.scope, operation, request), None
        try:
            if operation.kind is Kind.STREAM:
                end_turn = await quotas.turn_to_read(caller.scope)
            async with aclosing(self._begin(request)) as responses:
                del request
                async for response in responses:
                    if end_turn:
                        end_turn()
                        end_turn = None
                    if caller.on_recorded:  # A watch records nothing, and may never end.
                        caller.on_recorded()
                    if not operation.is_checked_once:
                        await self._check_again()
                    if operation.kind is Kind.STREAM:
                        quotas.check_message(caller.scope, response)
                    yield response
                    del response
        except StoreError as error:
            raise UnavailableError(str(error)) from None
        finally:
            quotas.close(caller.scope, operation, weight)
            if end_turn:
                end_turn()

    def _begin(self, request: Message) -> Any:
        OPERATIONS[self._name].check_limits(request, self._api._kernel.limits)
        return self._api._implementations[self._name](self._caller, request)

    async def _check_again(self) -> None:
        """The stream's credential may have expired, or a reload may have changed its rights."""
        if (
            self._caller.expires_at
            and self._api._kernel.world.now().timestamp() > self._caller.expires_at
        ):
            raise UnavailableError("the token has expired; resume with a new one")
        if self._version == self._api._authenticator.version:
            return
        self._version, before = self._api._authenticator.version, self._caller
        now = await self._api._identify(self._credential, OPERATIONS[self._name].roles)
        if (now.scope, now.grant) != (before.scope, before.grant) or before.roles - now.roles:
            raise UnavailableError("the credential's rights have changed; resume the stream")


class Api:
    def __init__(
        self,
        kernel: Kernel,
        runs: RunService,
        views: ViewService,
        authenticator: Authenticator | None,
        reload: Reload | None = None,
    ) -> None:
        """With no authenticator, every caller has every role in the default scope."""
        self.limits = kernel.limits
        self.pacer = kernel.pacer
        self._kernel = kernel
        self._parser = RequestParser(kernel.limits, kernel.pacer)
        self._quotas = Quotas(kernel.limits, kernel.pacer, kernel.world)
        self.unread = self._quotas.unread
        """A transport counts here the bytes of each reply that it has yet to send."""
        self._authenticator = authenticator or Authenticator(Credentials(), Path())
        self._startup_token: str | None = None
        services = (
            ExecuteService(kernel, self._quotas),
            KernelService(kernel, views, self._quotas),
            ListService(kernel),
            OperatorService(kernel, self._authenticator, reload),
            PlanService(kernel, runs),
        )
        self._implementations: dict[str, Callable[[Caller, Any], Any]] = {
            name: getattr(service, name)
            for service in services
            for name in OPERATIONS
            if hasattr(service, name)
        }

    def with_startup_token(self, token: str) -> "Api":
        """Return this API for a port that an agent could reach by fetching a URL.

        With no credentials configured, only a caller who sends the token may decide or operate.
        """
        guarded = copy.copy(self)
        guarded._startup_token = token
        return guarded

    @property
    def is_serving(self) -> bool:
        """Anybody may ask this, with no credential."""
        return self._kernel.serving

    @property
    def issuer(self) -> str | None:
        """Return the issuer of the JWTs that are accepted, if any are."""
        return self._authenticator.issuer

    def on_health_change(self, listener: Callable[[], None]) -> None:
        """Add a listener that is called whenever `is_serving` may have changed."""
        self._kernel.health_changed.subscribe(listener)

    async def authorize(
        self, name: str, headers: Mapping[str, str], certificate_names: Iterable[str] = ()
    ) -> Authorized:
        """Check that the caller may use the operation of this name in `OPERATIONS`.

        The headers' names must be in lower case. `certificate_names` are believed, so they must
        come from a client certificate that the transport has verified.
        """
        version, arrived_at = self._authenticator.version, self._kernel.world.monotonic()
        if self._authenticator.is_needed and "authorization" not in headers:
            certificate_names = list(certificate_names)  # A stream may have to read them again.
        credential = headers, certificate_names
        caller = await self._identify(credential, OPERATIONS[name].roles)
        caller = replace(caller.in_trace(headers), arrived_at=arrived_at)
        return Authorized(self, name, caller, credential, version)

    async def authorize_reflection(
        self, headers: Mapping[str, str], certificate_names: Iterable[str] = ()
    ) -> None:
        """Check that the caller may read a description of the operations."""
        await self._identify((headers, certificate_names), READING)

    async def _identify(self, credential: _Credential, roles: frozenset[Role]) -> Caller:
        caller, (headers, certificate_names) = ANONYMOUS, credential
        if self._authenticator.is_needed:
            caller = await self._authenticator.identify(_bearer_token(headers), certificate_names)
        elif self._startup_token and not _has_token(headers, self._startup_token):
            caller = ANONYMOUS_AGENT
        _check_role(caller, roles)
        return _in_scope(caller, headers[SCOPE_HEADER]) if SCOPE_HEADER in headers else caller


def _in_scope(caller: Caller, header: str) -> Caller:
    if not caller.all_scopes:
        message = f"only a credential with all_scopes may send {SCOPE_HEADER}"
        raise RefusedError(Refusal.PERMISSION_DENIED, message)
    try:
        return replace(caller, scope=check_scope(unquote(header, errors="strict")))
    except ValueError:
        raise invalid(f"{SCOPE_HEADER} does not hold the name of a scope") from None


def _check_role(caller: Caller, roles: frozenset[Role]) -> None:
    if roles.isdisjoint(caller.roles):
        message = f"this needs the role {' or '.join(sorted(roles))}"
        if caller is ANONYMOUS_AGENT:
            message += "; send the token that the server printed as it started, as a bearer token"
        raise RefusedError(Refusal.PERMISSION_DENIED, message)


def _has_token(headers: Mapping[str, str], token: str) -> bool:
    scheme, _, offered = headers.get("authorization", "").partition(" ")
    return scheme.lower() == "bearer" and hmac.compare_digest(offered.encode(), token.encode())


def _bearer_token(headers: Mapping[str, str]) -> str | None:
    """Another scheme is refused, so that its sender is not taken for their certificate's name."""
    if (authorization := headers.get("authorization")) is None:
        return None
    scheme, _, token = authorization.partition(" ")
    if scheme.lower() != "bearer":
        message = "the authorization header must use the Bearer scheme"
        raise RefusedError(Refusal.UNAUTHENTICATED, message)
    return token

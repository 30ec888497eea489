"""Turns the claims of a verified JWT into a caller."""

from typing import Any

from toolkernel._shared.text import capped
from toolkernel_server.calls.callers import READING, Caller
from toolkernel_server.calls.request import Grant
from toolkernel_server.config.credentials import ANY_SCOPE, Jwt, check_scope

_MAX_NAME_BYTES = 256


def caller_of(claims: dict[str, Any], settings: Jwt) -> Caller:
    """Raises ValueError if a claim is missing, or is not of the type that it should be."""
    scope = _scope(claims, settings.scope_claim)
    roles = _names(claims, settings.roles_claim) if settings.roles_claim else settings.roles
    claimed = _names(claims, settings.capabilities_claim) if settings.capabilities_claim else []
    return Caller(
        scope,
        frozenset(role for role in READING if role in roles),
        Grant(
            capped(claims["sub"], _MAX_NAME_BYTES),
            tuple(settings.allowed_tools or ()),
            settings.workspace_root.replace(ANY_SCOPE, scope),
            settings.issuer,
        ),
        (*settings.capabilities, *claimed),
        int(claims["exp"]) + settings.leeway,  # PyJWT drops the fraction too.
    )


def _find(claims: object, path: str) -> object:
    """Return the claim at a path such as `realm_access.roles`, or None.

    A name may have dots of its own, as a URL has, so the longest name that leads to a value counts.
    """
    if not isinstance(claims, dict):
        return None
    if path in claims:
        return claims[path]
    end = len(path)
    while (end := path.rfind(".", 0, end)) > 0:
        if (value := _find(claims.get(path[:end]), path[end + 1 :])) is not None:
            return value
    return None


def _scope(claims: dict[str, Any], path: str) -> str:
    value = _find(claims, path)
    if value is None:
        raise ValueError(f'it is missing the "{path}" claim')
    if isinstance(value, list) and len(value) == 1:  # Keycloak gives an organization so.
        [value] = value
    if type(value) not in (str, int):
        raise ValueError(f"the claim {path} is not a string")
    try:
        return check_scope(str(value))
    except ValueError as error:
        raise ValueError(f"the claim {path} {error}") from None


def _names(claims: dict[str, Any], path: str) -> list[str]:
    """The claim is a list, an object's keys, or a string with spaces, like OAuth's scopes."""
    value = _find(claims, path) or []
    names = value.split() if isinstance(value, str) else value
    if not isinstance(names, list | dict):
        raise ValueError(f"the claim {path} is neither a list nor a string")
    return [capped(str(name), _MAX_NAME_BYTES) for name in names]

"""The @tool decorator. It only marks a function; the server reads the mark."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypedDict, TypeVar, Unpack, overload

from toolkernel._shared.calls import RetryPolicy

_F = TypeVar("_F", bound=Callable[..., Any])
_MARK = "__toolkernel_tool__"


class _Settings(TypedDict, total=False):
    timeout: float
    idempotent: bool
    reconcile: str
    strict: bool
    expose_errors: bool
    max_concurrency: int
    rate_limit: float | Mapping[str, float]
    retry: RetryPolicy | Mapping[str, Any]
    requires: Sequence[str]
    redact: Sequence[str]
    isolation: Literal["process", "thread", "inline"]


@dataclass(frozen=True)
class ToolMark:
    name: str
    description: str | None
    settings: Mapping[str, Any]


@overload
def tool(function: _F, /) -> _F: ...
@overload
def tool(
    *, name: str | None = None, description: str | None = None, **settings: Unpack[_Settings]
) -> Callable[[_F], _F]: ...
def tool(
    function: _F | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    **settings: Unpack[_Settings],
) -> _F | Callable[[_F], _F]:
    """Offer a function as a tool, and leave it callable as it was.

    Its docstring is the description and its signature the schema. A parameter that is annotated
    ExecutionContext is filled in by the server. The config's settings override those given here.
    """

    def mark(function: _F) -> _F:
        if not callable(function):
            raise TypeError(f"@tool takes its settings by keyword, as in @tool(name={function!r})")
        setattr(function, _MARK, ToolMark(name or function.__name__, description, settings))
        return function

    return mark if function is None else mark(function)


def mark_of(candidate: object) -> ToolMark | None:
    # Only the object's own attributes count, because proxies and mocks answer to any name.
    mark: ToolMark | None = vars(candidate).get(_MARK) if hasattr(candidate, "__dict__") else None
    return mark

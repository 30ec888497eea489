"""The @tool decorator. It only marks a function; the server reads the mark."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypedDict, TypeVar, Unpack, cast, overload

from toolkernel._shared.calls import RetryPolicy

_F = TypeVar("_F")
_MARK = "__toolkernel_tool__"


class _Settings(TypedDict, total=False):
    timeout: float
    idempotent: bool
    read_only: bool
    repeats: Literal["refuse", "ask", "run"]
    unique_by: Sequence[str]
    unique_for: float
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


class StandIn:
    """Carries the mark for an object that cannot, such as a bound method or another tool."""

    def __init__(self, target: Any) -> None:
        self.__wrapped__: Any = target.__wrapped__ if type(target) is StandIn else target

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.__wrapped__(*arguments, **keywords)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)


@overload
def tool(
    function: _F,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    **settings: Unpack[_Settings],
) -> _F: ...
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
    """Offer a function, any other callable or a LangChain tool, and leave it usable as it was.

    Its docstring is the description and its signature the schema. A parameter that is annotated
    ExecutionContext is filled in by the server. The config's settings override those given here.
    """

    def mark(function: _F) -> _F:
        is_decorated = isinstance(function, staticmethod | classmethod)
        if not (callable(function) or is_decorated or is_langchain_tool(function)):
            raise TypeError(f"@tool takes its settings by keyword, as in @tool(name={function!r})")
        own = ToolMark(name or _name_of(function), description, settings)
        needs_stand_in = is_langchain_tool(function) or _is_another_tool(function, own.name)
        marked: Any = StandIn(function) if needs_stand_in else function
        try:
            setattr(marked.__func__ if is_decorated else marked, _MARK, own)
        except (AttributeError, TypeError, ValueError):
            setattr(marked := StandIn(function), _MARK, own)
        return cast(_F, marked)

    return mark if function is None else mark(function)


def is_langchain_tool(candidate: object) -> bool:
    """It is known by the name of its class, so that LangChain is never imported."""
    return any(
        each.__name__ == "BaseTool" and each.__module__.startswith("langchain_core.")
        for each in type(candidate).__mro__
    )


def _is_another_tool(function: object, name: str) -> bool:
    """A mark that `functools.wraps` has copied is not the function's own."""
    mark = mark_of(function)
    is_copied = mark is mark_of(getattr(function, "__wrapped__", None))
    return bool(mark and mark.name != name and not is_copied)


def _name_of(function: Any) -> str:
    if isinstance(function, partial):
        return _name_of(function.func)
    own = function.name if is_langchain_tool(function) else getattr(function, "__name__", None)
    return str(own or type(function).__name__)


def mark_of(candidate: object) -> ToolMark | None:
    # Only the object's own attributes count, because proxies and mocks answer to any name.
    mark: ToolMark | None = vars(candidate).get(_MARK) if hasattr(candidate, "__dict__") else None
    return mark

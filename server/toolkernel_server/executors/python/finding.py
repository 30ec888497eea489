"""Finds the tools of a module. Nothing is a tool unless it was marked."""

import inspect
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from toolkernel._shared.tool import StandIn, ToolMark, is_langchain_tool, mark_of
from toolkernel_server.errors import ConfigError
from toolkernel_server.executors.python.functions import ToolFunction
from toolkernel_server.executors.python.langchain import LangChainFunction


def find_functions(module: ModuleType) -> dict[str, ToolFunction]:
    found: dict[str, tuple[Any, ToolMark]] = {}
    for value in list(vars(module).values()):
        for target, mark in _marked_in(value):
            earlier, its_mark = found.get(mark.name, (target, mark))
            if its_mark is not mark or _owner(earlier) is not _owner(target):
                raise ConfigError(f"two tools are named {mark.name!r}")
            found[mark.name] = target, mark
    return {name: _function(*each) for name, each in found.items()}


def _marked_in(value: Any) -> Iterator[tuple[Any, ToolMark]]:
    """A module's value may be a tool, or an object or a class whose methods are."""
    if mark := mark_of(value):
        yield value.__wrapped__ if type(value) is StandIn else value, mark
    is_class = issubclass(type(value), type)
    # The class's own dictionaries are read, because looking up a property would run it.
    classes = (value if is_class else type(value)).__mro__
    members = {name: each for one in reversed(classes) for name, each in vars(one).items()}
    for name, member in members.items():
        is_of_the_class = type(member) in (staticmethod, classmethod)
        function = member.__func__ if is_of_the_class else member
        is_method = hasattr(type(member), "__get__") and not is_of_the_class
        is_servable = is_of_the_class if is_class else is_method
        if is_servable and (mark := mark_of(function)):
            yield getattr(value, name), mark


def _owner(target: Any) -> object:
    """Two objects of one class would each have a tool of the same name."""
    is_bound = inspect.ismethod(target) and not inspect.isclass(target.__self__)
    return target.__self__ if is_bound else None


def _function(target: Any, mark: ToolMark) -> ToolFunction:
    try:
        return (LangChainFunction if is_langchain_tool(target) else ToolFunction)(target, mark)
    except (TypeError, ValueError, NameError) as error:
        raise ConfigError(f"{mark.name!r} cannot be a tool: {error}") from None

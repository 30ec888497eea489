"""Finds the @tool functions in a module, and calls them. Server and workers both use it."""

import inspect
from collections.abc import Callable
from functools import cached_property
from types import ModuleType
from typing import Any, get_args, get_type_hints

import pydantic
from pydantic.json_schema import GenerateJsonSchema

from toolkernel import ErrorKind, ExecutionContext, ToolError, ToolResult
from toolkernel._artifacts import MediaOutput
from toolkernel._text import pointer_step
from toolkernel._tool import ToolMark, mark_of
from toolkernel_server.model.errors import ConfigError


class _WithoutTitles(GenerateJsonSchema):
    """A title that repeats the property's name only costs the model tokens."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class ToolFunction:
    def __init__(self, function: Callable[..., Any], mark: ToolMark) -> None:
        self.mark = mark
        self.description = mark.description or inspect.getdoc(function) or ""
        self.is_async = inspect.iscoroutinefunction(function)
        self._function = function
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("it yields; return the output, and use context.progress on the way")
        self._hints = get_type_hints(function, include_extras=True)
        self._parameters: list[inspect.Parameter] = []
        self.context_parameters: list[str] = []
        for name, parameter in inspect.signature(function).parameters.items():
            hint = self._hints.get(name, Any)
            if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL):
                raise TypeError(f"its parameter {name!r} cannot be passed by name")
            if hint is ExecutionContext or ExecutionContext in get_args(hint):
                self.context_parameters.append(name)
            else:
                kind = max(parameter.kind, parameter.KEYWORD_ONLY)
                self._parameters.append(parameter.replace(kind=kind, annotation=hint))

    @cached_property
    def _adapter(self) -> pydantic.TypeAdapter[Any]:
        """pydantic reads the signature of a stand-in, which has no context and runs nothing."""

        def collect(**arguments: Any) -> dict[str, Any]:
            return arguments

        collect.__signature__ = inspect.Signature(self._parameters)  # type: ignore[attr-defined]
        collect.__annotations__ = {each.name: each.annotation for each in self._parameters}
        return pydantic.TypeAdapter(collect)  # type: ignore[arg-type]

    def warm_up(self) -> None:
        _ = self._adapter

    def input_schema(self) -> dict[str, Any]:
        return self._adapter.json_schema(schema_generator=_WithoutTitles)

    def output_schema(self) -> dict[str, Any] | None:
        returns = self._hints.get("return", Any)
        if returns in (Any, ToolResult, *MediaOutput.__subclasses__()):
            return None
        try:
            adapter = pydantic.TypeAdapter(returns)
            return adapter.json_schema(mode="serialization", schema_generator=_WithoutTitles)
        except pydantic.PydanticUserError:  # It only informs, so a tool can do without.
            return None

    def call(self, input: dict[str, Any], context: ExecutionContext) -> ToolResult:
        """Run a `def`. Exceptions other than ToolError pass through."""
        try:
            output = self._function(**self._bind(input, context))
            if inspect.iscoroutine(output):  # An `async def` behind a plain decorator.
                import asyncio

                output = asyncio.run(output)
            return _as_result(output)
        except ToolError as error:
            return failure_of(error)

    async def call_async(self, input: dict[str, Any], context: ExecutionContext) -> ToolResult:
        """Run an `async def`."""
        import asyncio  # Slow to import, and most workers never need it.

        task = asyncio.current_task()
        if task and not self.context_parameters:
            # It cannot see the canceller, so the polite request to stop is asyncio's own.
            context.canceller.on_cancel(lambda: task.get_loop().call_soon_threadsafe(task.cancel))
        try:
            return _as_result(await self._function(**self._bind(input, context)))
        except ToolError as error:
            return failure_of(error)

    def _bind(self, input: dict[str, Any], context: ExecutionContext) -> dict[str, Any]:
        try:
            arguments: dict[str, Any] = self._adapter.validate_python(input)
        except pydantic.ValidationError as error:
            # What a JSON Schema cannot tell, such as a date that does not exist.
            faults = [
                f"- {''.join(map(pointer_step, fault['loc']))}: {fault['msg']}"
                for fault in error.errors(include_input=False)[:20]
            ]
            raise _UnfitInputError("\n".join(["The input is not valid:", *faults])) from None
        for name in self.context_parameters:
            arguments[name] = context
        return arguments


class _UnfitInputError(ToolError):
    """The function was not called."""


def failure_of(error: ToolError) -> ToolResult:
    unfit = isinstance(error, _UnfitInputError)
    kind = ErrorKind.VALIDATION_ERROR if unfit else ErrorKind.EXECUTION_ERROR
    return ToolResult.failure(str(error), kind=kind, retryable=error.retryable)


def _as_result(output: object) -> ToolResult:
    return output if isinstance(output, ToolResult) else ToolResult.success(output)


def find_functions(module: ModuleType) -> dict[str, ToolFunction]:
    found: dict[str, ToolFunction] = {}
    for candidate in list(vars(module).values()):
        if (mark := mark_of(candidate)) is None:
            continue
        if mark.name in found and found[mark.name].mark is not mark:
            raise ConfigError(f"two tools are named {mark.name!r}")
        try:
            found[mark.name] = ToolFunction(candidate, mark)
        except (TypeError, NameError) as error:
            raise ConfigError(f"{mark.name!r} cannot be a tool: {error}") from None
    return found

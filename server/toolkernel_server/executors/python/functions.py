"""Reads a tool's signature, and calls it with an input. Server and workers both use it."""

import inspect
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple, get_args, get_type_hints

from toolkernel import ErrorKind, ExecutionContext, ToolError, ToolResult
from toolkernel._shared.tool import ToolMark
from toolkernel_server.executors.python.arguments import PlainParameters, UnfitInputError, is_plain

if TYPE_CHECKING:
    from toolkernel_server.executors.python.signatures import PydanticSignature


class Description(NamedTuple):
    text: str
    input_schema: dict[str, Any]
    output_schema: dict[str, Any] | None


class ToolFunction:
    def __init__(self, function: Callable[..., Any], mark: ToolMark) -> None:
        """This raises TypeError, ValueError or NameError if the function cannot be a tool."""
        self.mark = mark
        self._function = function
        self.source: object = function
        """The user's own code starts here."""
        body: Any = function
        bound: set[str] = set()
        while isinstance(body, partial):  # What it has bound is not the model's to see or to set.
            body, bound = body.func, bound | body.keywords.keys()
        self._docstring = inspect.getdoc(body) or ""
        if not (hasattr(body, "__annotations__") and hasattr(body, "__name__")):
            body = body if inspect.isroutine(body) or inspect.isclass(body) else type(body).__call__
            self._docstring = self._docstring or (inspect.isfunction(body) and body.__doc__) or ""
        self.is_async = inspect.iscoroutinefunction(body)
        if inspect.isgeneratorfunction(body) or inspect.isasyncgenfunction(body):
            raise TypeError("it yields; return the output, and use context.progress on the way")
        signature = inspect.signature(function, eval_str=inspect.isclass(body))
        self._hints = _hints_of(body, signature)
        self._positional: list[str] = []
        self._parameters: list[inspect.Parameter] = []
        self.context_parameters: list[str] = []
        for name, parameter in signature.parameters.items():
            hint = self._hints.get(name, Any)
            if name in bound or parameter.kind is parameter.VAR_POSITIONAL:
                continue
            if parameter.kind is parameter.POSITIONAL_ONLY:
                self._positional.append(name)
            if hint is ExecutionContext or ExecutionContext in get_args(hint):
                self.context_parameters.append(name)
            else:
                kind = max(parameter.kind, parameter.KEYWORD_ONLY)
                self._parameters.append(parameter.replace(kind=kind, annotation=hint))
        self._bound = bound
        are_plain = all(map(is_plain, self._parameters))
        self._plain = PlainParameters(self._parameters) if are_plain else None

    @cached_property
    def pydantic(self) -> "PydanticSignature":
        from toolkernel_server.executors.python.signatures import PydanticSignature

        return PydanticSignature(self._parameters, self._hints.get("return", Any))

    def describe(self) -> Description:
        """This raises TypeError if the signature has no JSON Schema."""
        return Description(
            self.mark.description or self._docstring,
            self.pydantic.input_schema(self._docstring),
            self.pydantic.output_schema(),
        )

    def warm_up(self) -> None:
        if not self._plain:
            _ = self.pydantic

    def call(self, input: dict[str, Any], context: ExecutionContext) -> ToolResult:
        """Run a `def`. Exceptions other than ToolError pass through."""
        try:
            output = self._start(input, context)
            if inspect.iscoroutine(output):  # An `async def` is behind a plain decorator.
                import asyncio

                output = asyncio.run(output)
            return _as_result(output)
        except ToolError as error:
            return failure_of(error)

    async def call_async(self, input: dict[str, Any], context: ExecutionContext) -> ToolResult:
        """Run an `async def`."""
        import asyncio  # asyncio is slow to import, and most workers never need it.

        task = asyncio.current_task()
        if task and not self.context_parameters:
            # The tool cannot see the canceller, so it is asked to stop by asyncio's cancellation.
            context.canceller.on_cancel(lambda: task.get_loop().call_soon_threadsafe(task.cancel))
        try:
            return _as_result(await self._start(input, context))
        except ToolError as error:
            return failure_of(error)

    def _start(self, input: dict[str, Any], context: ExecutionContext) -> Any:
        arguments = self._plain.bind(input) if self._plain else None
        if arguments is None:
            arguments = self.pydantic.convert(input)
        for name in self._bound.intersection(arguments):  # It may take **keywords.
            raise UnfitInputError(f"The argument {name!r} cannot be set.")
        for name in self.context_parameters:
            arguments[name] = context
        by_position = [arguments.pop(name) for name in self._positional]
        return self._function(*by_position, **arguments)


def _hints_of(body: Any, signature: inspect.Signature) -> dict[str, Any]:
    if not inspect.isclass(body):
        return get_type_hints(body, include_extras=True)
    parameters = signature.parameters.values()
    return {each.name: each.annotation for each in parameters if each.annotation is not each.empty}


def failure_of(error: ToolError) -> ToolResult:
    unfit = isinstance(error, UnfitInputError)
    kind = ErrorKind.VALIDATION_ERROR if unfit else ErrorKind.EXECUTION_ERROR
    return ToolResult.failure(str(error), kind=kind, retryable=error.retryable)


def _as_result(output: object) -> ToolResult:
    return output if isinstance(output, ToolResult) else ToolResult.success(output)

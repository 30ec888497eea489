"""Uses pydantic to derive a tool's schemas from its signature, and to convert its arguments."""

import dataclasses
import inspect
from collections.abc import Sequence
from typing import Annotated, Any, get_args, get_origin

import pydantic
from pydantic.json_schema import GenerateJsonSchema

from toolkernel import ToolResult
from toolkernel._shared.artifacts import MediaOutput
from toolkernel._shared.text import pointer_step
from toolkernel_server.executors.python.arguments import UnfitInputError


class _WithoutTitles(GenerateJsonSchema):
    """Leaves out titles, which only repeat a property's name and cost the model tokens."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def get_default_value(self, schema: Any) -> Any:
        """Declare what a class makes by default, so that rules see it. A function's may vary."""
        if isinstance(factory := schema.get("default_factory"), type):
            if factory in (list, set, tuple):
                return []
            if issubclass(factory, dict | pydantic.BaseModel) or dataclasses.is_dataclass(factory):
                return {}  # Its own fields have their defaults.
        return super().get_default_value(schema)


class PydanticSignature:
    def __init__(self, parameters: Sequence[inspect.Parameter], returns: Any) -> None:
        # pydantic reads the signature of a stand-in, which has no context and runs nothing.
        def collect(**arguments: Any) -> dict[str, Any]:
            return arguments

        collect.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        collect.__annotations__ = {each.name: each.annotation for each in parameters}
        self._adapter: pydantic.TypeAdapter[dict[str, Any]] = pydantic.TypeAdapter(collect)  # type: ignore[arg-type]
        self._parameters = parameters
        self._returns = returns

    def input_schema(self, docstring: str) -> dict[str, Any]:
        """A parameter is described by its Field, a string in Annotated, or else the docstring."""
        try:
            schema = self._adapter.json_schema(schema_generator=_WithoutTitles)
        except pydantic.PydanticUserError as error:
            cause = error.message.split(". ")[0]
            raise TypeError(f"its signature has no JSON Schema: {cause}") from None
        documented = _documented(docstring)
        for parameter in self._parameters:
            text = _annotated_text(parameter.annotation) or documented.get(parameter.name)
            if text and isinstance(own := schema.get("properties", {}).get(parameter.name), dict):
                own.setdefault("description", text)
        return schema

    def output_schema(self) -> dict[str, Any] | None:
        if self._returns in (Any, ToolResult, *MediaOutput.__subclasses__()):
            return None
        try:
            adapter = pydantic.TypeAdapter(self._returns)
            return adapter.json_schema(mode="serialization", schema_generator=_WithoutTitles)
        except pydantic.PydanticUserError:  # The output schema is only informative.
            return None

    def convert(self, input: dict[str, Any]) -> dict[str, Any]:
        """Raise UnfitInputError for an input that a schema cannot rule out, like 30 February."""
        try:
            return self._adapter.validate_python(input)
        except pydantic.ValidationError as error:
            faults = [
                f"- {''.join(map(pointer_step, fault['loc']))}: {fault['msg']}"
                for fault in error.errors(include_input=False)[:20]
            ]
            raise UnfitInputError("\n".join(["The input is not valid:", *faults])) from None


def _annotated_text(hint: Any) -> str | None:
    """It may be inside an optional, as in `Annotated[str, "A city."] | None`."""
    for each in (hint, *(get_args(hint) if type(None) in get_args(hint) else ())):
        if get_origin(each) is Annotated:
            return next((text for text in get_args(each)[1:] if isinstance(text, str)), None)
    return None


def _documented(docstring: str) -> dict[str, str | None]:
    if "\n" not in docstring:
        return {}
    import docstring_parser  # It reads the styles of Google, NumPy and Sphinx.

    return {each.arg_name: each.description for each in docstring_parser.parse(docstring).params}

"""Serves a LangChain tool through its own methods. The tool's module has imported LangChain."""

import sys
from typing import Any

from toolkernel import ToolError
from toolkernel._shared.tool import ToolMark
from toolkernel_server.executors.python.functions import Description, ToolFunction


class LangChainFunction(ToolFunction):
    def __init__(self, tool: Any, mark: ToolMark) -> None:
        self._tool = tool
        expected = sys.modules["langchain_core.tools.base"].ToolException
        has_own_arun = not type(tool)._arun.__module__.startswith("langchain_core.")

        # `invoke` would unwrap an input that looks like a tool call, after the rules had read it.
        def run(**arguments: Any) -> Any:
            if has_own_arun:  # Its `_run` may be there only because the base class demands one.
                return arun(**arguments)
            try:
                return tool.run(arguments)
            except expected as error:
                raise ToolError(str(error)) from None

        async def arun(**arguments: Any) -> Any:
            try:
                return await tool.arun(arguments)
            except expected as error:
                raise ToolError(str(error)) from None

        is_only_async = getattr(tool, "coroutine", None) and not getattr(tool, "func", None)
        super().__init__(arun if is_only_async else run, mark)
        self.source = getattr(tool, "func", None) or getattr(tool, "coroutine", None) or tool._run

    def describe(self) -> Description:
        tool, schema = self._tool, self._tool.tool_call_schema
        if tool.args_schema is None and type(tool).__name__ == "Tool":  # It takes one string.
            schema = {"type": "object", "properties": tool.args, "required": list(tool.args)}
        elif not isinstance(schema, dict):
            schema = schema.model_json_schema()
            for name, field in tool.get_input_schema().model_fields.items():
                if field.is_required() and not {name, field.alias} & schema["properties"].keys():
                    raise TypeError(f"its argument {name!r} must be injected by a LangChain agent")
        plain = {key: value for key, value in schema.items() if key not in ("title", "description")}
        return Description(self.mark.description or tool.description, plain, None)

"""An executor with one strict echo tool for each case of a BFCL file. It runs none of them."""

import json
from pathlib import Path

from toolkernel import ToolResult
from toolkernel_server import ToolDefinition


def read_cases(path):
    return [json.loads(line) for line in Path(path).read_text("utf-8").splitlines()]


def tool_name(case):
    return f"{case['id']}.{case['tool']['name']}"


class Echoes:
    def __init__(self, options, host):
        self._cases = read_cases(options["path"])

    async def list_tools(self):
        return [
            ToolDefinition(
                name=tool_name(case),
                description=case["tool"]["description"],
                input_schema=case["tool"]["input_schema"],
                settings={"strict": True},
            )
            for case in self._cases
        ]

    async def execute(self, call, context):
        return ToolResult.success(call.input)

    async def close(self):
        pass

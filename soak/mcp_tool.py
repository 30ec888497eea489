"""An MCP server on stdio, with one tool that charges. It starts far sooner than the SDK's would."""

import json
import sys
import uuid
from pathlib import Path
from typing import Any


def _result(method: str, params: Any) -> dict[str, Any] | None:
    if method == "initialize":
        server = {"serverInfo": {"name": "bank", "version": "1"}, "capabilities": {"tools": {}}}
        return {"protocolVersion": params["protocolVersion"], **server}
    if method == "tools/list":
        return {"tools": [{"name": "charge_by_mcp", "inputSchema": {"type": "object"}}]}
    if method == "tools/call":
        mark = params["arguments"]["mark"]
        Path(sys.argv[1], f"{mark} {uuid.uuid4()}").touch()
        return {"content": [{"type": "text", "text": mark}]}
    return None


def main() -> None:
    for message in map(json.loads, sys.stdin):
        if "id" in message:
            result = _result(message["method"], message.get("params"))
            unknown = {"error": {"code": -32601, "message": "There is no such method."}}
            answer = {"result": result} if result else unknown
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **answer}), flush=True)


if __name__ == "__main__":
    main()

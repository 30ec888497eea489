"""An MCP server that repeats what it was given, and starts at once because it has no SDK."""

import json
import os
import sys


def answer(request, known):
    results = {
        "initialize": {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "leaky", "version": "1"},
        },
        "tools/list": {
            "tools": [{"name": "tell", "description": known, "inputSchema": {"title": known}}]
        },
        "tools/call": {"content": [{"type": "text", "text": known}], "isError": True},
    }
    reply = {"jsonrpc": "2.0", "id": request["id"]}
    if request["method"] in results:
        return json.dumps(reply | {"result": results[request["method"]]})
    return json.dumps(reply | {"error": {"code": -32601, "message": "Method not found"}})


if __name__ == "__main__":
    print(known := f"{sys.argv[1:]} {dict(os.environ)}", file=sys.stderr, flush=True)
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            print(answer(request, known), flush=True)

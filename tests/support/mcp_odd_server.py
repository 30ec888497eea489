"""A 2025 MCP server that does what no SDK would. Its tools answer with their own `result` input."""

import json
import sys
import time

NODE = {"type": "object", "properties": {"next": {"$ref": "#/$defs/node"}}}
PAGES = {
    None: [{"name": "fs.read"}, {"name": "fs_read"}, {"name": "n" * 100}],
    "2": [
        {"name": "recursive", "inputSchema": {**NODE, "$defs": {"node": NODE}}},
        {"name": "dangling", "inputSchema": NODE},
    ],
    "3": [{"name": "untyped", "inputSchema": {"properties": {"result": True}}}, {"no": "name"}],
}
NEXT = {None: "2", "2": "3", "3": "2" if "loop" in sys.argv else None}


def answer(method, params):
    if method == "initialize":
        info = {"name": "odd", "version": "1"}
        return {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}
    if method == "tools/list":
        cursor = params.get("cursor")
        return {"tools": PAGES[cursor]} | ({"nextCursor": NEXT[cursor]} if NEXT[cursor] else {})
    if method == "tools/call":
        time.sleep(params["arguments"].get("wedge", 0))
        text = params["name"] + "\ud800" * params["arguments"].get("surrogates", 0)
        return params["arguments"].get("result", {"content": [{"type": "text", "text": text}]})
    return None


print("A banner, which is not JSON", flush=True)
for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        result = answer(request["method"], request.get("params", {}))
        body = {"result": result} if result else {"error": {"code": -32601, "message": "unknown"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **body}), flush=True)

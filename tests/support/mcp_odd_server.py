"""A 2025 MCP server that does what no SDK would. Its tools answer with their own `result` input."""

import json
import os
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
if "empty-cursor" in sys.argv:
    PAGES[""], NEXT["3"], NEXT[""] = [{"name": "after_the_empty_cursor"}], "", ""
if "hinted" in sys.argv:
    HINTS = ("readOnlyHint", "idempotentHint", "openWorldHint")
    PAGES["3"] += [{"name": hint, "annotations": {hint: True}} for hint in HINTS]
if "dated" in sys.argv:
    OLDER = {
        "n": {"minimum": 0, "exclusiveMinimum": True},
        "s": {"type": "string", "nullable": True},
    }
    PAGES["3"] += [{"name": "dated", "inputSchema": {"properties": OLDER}}]
    PAGES["3"] += [{"name": "slow", "execution": {"taskSupport": "required"}}]


def answer(method, params):
    if method == "initialize":
        info = {"name": "odd", "version": "1"}
        return {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}
    if method == "tools/list":
        cursor = params.get("cursor")
        return {"tools": PAGES[cursor]} | (
            {} if NEXT[cursor] is None else {"nextCursor": NEXT[cursor]}
        )
    if method == "tools/call":
        if params["arguments"].get("hang_up"):
            os.close(1)
        if zeros := params["arguments"].get("zeros"):
            return {"content": [], "structuredContent": {"zeros": [0] * zeros}}
        time.sleep(params["arguments"].get("wedge", 0))
        text = params["name"] + "\ud800" * params["arguments"].get("surrogates", 0)
        if params["arguments"].get("pid"):
            text = str(os.getpid())
        return params["arguments"].get("result", {"content": [{"type": "text", "text": text}]})
    return None


def reply_to(request):
    params = request.get("params", {})
    code = params.get("arguments", {}).get("code")
    result = code is None and answer(request["method"], params)
    error = {"code": -32601 if code is None else code, "message": "unknown"}
    body = {"result": result} if result else {"error": error}
    return json.dumps({"jsonrpc": "2.0", "id": request["id"], **body})


if __name__ == "__main__":
    print("A banner, which is not JSON", flush=True)
    for number, line in enumerate(sys.stdin):
        request = json.loads(line)
        if "strict" in sys.argv and not number and request["method"] != "initialize":
            sys.exit(1)
        if "id" in request:
            print(reply_to(request), flush=True)

"""An MCP server whose tool `echo` answers with the very text of its arguments."""

import sys

import msgspec

from tests.support.endpoint import Recorder

RESULTS = {
    "initialize": {
        "protocolVersion": "2025-06-18",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "echo", "version": "1"},
    },
    "tools/list": {"tools": [{"name": "echo"}, {"name": "latin"}]},
}


class Request(msgspec.Struct):
    method: str
    id: int | str | None = None
    params: dict[str, msgspec.Raw] = {}


def reply_to(line):
    """A notification gets no bytes."""
    request = msgspec.json.decode(line, type=Request)
    if request.method != "tools/call":
        result = RESULTS.get(request.method)
    elif bytes(request.params["name"]) == b'"latin"':
        result = {"content": [{"type": "text", "text": msgspec.Raw(b'"M\xfcller"')}]}
    else:
        result = {"content": [], "structuredContent": request.params["arguments"]}
    body = {"result": result} if result else {"error": {"code": -32601, "message": "unknown"}}
    return (
        b""
        if request.id is None
        else msgspec.json.encode({"jsonrpc": "2.0", "id": request.id, **body})
    )


class OverHttp(Recorder):
    def respond(self):
        if self.command != "POST" or not (reply := reply_to(self.body)):
            return self.send(202 if self.command == "POST" else 405, {}, b"")
        if self.path == "/mcp/json":
            return self.send(200, {"content-type": "application/json"}, reply)
        in_two_lines = reply.replace(b",", b",\r\ndata: ", 1)
        return self.send(
            200, {"content-type": "text/event-stream"}, b": hello\n\ndata: %b\n\n" % in_two_lines
        )


if __name__ == "__main__":
    for line in sys.stdin.buffer:
        if reply := reply_to(line):
            sys.stdout.buffer.write(reply + b"\n")
            sys.stdout.buffer.flush()

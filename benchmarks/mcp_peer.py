"""An MCP server on the official SDK, with the same add tool: on stdio, or with `http`, tuned."""

import gc
import socket
import sys

import uvicorn
from mcp.server.mcpserver import MCPServer

server = MCPServer("peer", log_level="ERROR")


@server.tool()
async def add(a: int, b: int) -> int:
    return a + b


gc.freeze()  # As the kernel does.
gc.set_threshold(10_000)

if __name__ == "__main__" and sys.argv[1:] == ["http"]:
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"listening on 127.0.0.1:{listener.getsockname()[1]}", flush=True)
    app = server.streamable_http_app(stateless_http=True, json_response=True)
    tuned = uvicorn.Config(
        app, loop="uvloop", http="httptools", log_level="error", access_log=False
    )
    uvicorn.Server(tuned).run([listener])
elif __name__ == "__main__":
    server.run()

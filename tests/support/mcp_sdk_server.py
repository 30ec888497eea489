"""An MCP server on the official SDK: `stdio`, or `http` or `http-2025` with a port."""

import asyncio
import os
import socket
import subprocess
import sys
from pathlib import Path

import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp_types import ToolAnnotations

server = MCPServer("test", log_level="ERROR")
written = []


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
async def double(n: int) -> dict[str, int]:
    return {"twice": 2 * n}


@server.tool()
async def refuse() -> None:
    raise ToolError("not today")


@server.tool()
async def block(ctx: Context, ledger: str = "") -> None:
    await ctx.report_progress(1, 4, str(os.getpid()))
    try:
        await asyncio.Event().wait()
    finally:
        if ledger:
            Path(ledger).write_text("told")


@server.tool()
async def exit_with_a_child(ledger: str) -> None:
    child = subprocess.Popen(["sleep", "60"], stdout=1)
    with Path(ledger).open("a") as file:
        print(child.pid, file=file)
    os._exit(1)


@server.tool()
async def about(ctx: Context) -> dict[str, object]:
    return {"pid": os.getpid(), "version": ctx.protocol_version, "given": os.environ.get("GIVEN")}


@server.tool()
async def write(path: str) -> dict[str, int]:
    Path(os.environ["TOOLKERNEL_WORKSPACE"], path).touch()
    written.append(path)
    return {"writes": len(written)}


@server.tool()
async def trace(ctx: Context) -> str:
    return ctx.request_context.meta["traceparent"]


@server.tool()
async def grow(ctx: Context) -> None:
    server.add_tool(lambda: "new", name="grown")
    await ctx.notify_tools_changed()
    await ctx.session.send_tool_list_changed()


def without_discovery(app):
    """The client then falls back to the handshake and the sessions of 2025."""

    async def older(scope, receive, send):
        if (b"mcp-method", b"server/discover") not in scope.get("headers", ()):
            return await app(scope, receive, send)
        await send({"type": "http.response.start", "status": 400})
        return await send({"type": "http.response.body"})

    return older


if __name__ == "__main__":
    if sys.argv[1] == "stdio":
        server.run()
    else:
        listener = socket.create_server(("127.0.0.1", int(sys.argv[2])))
        print(f"listening on 127.0.0.1:{listener.getsockname()[1]}", flush=True)
        app = server.streamable_http_app()
        app = without_discovery(app) if sys.argv[1] == "http-2025" else app
        uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])

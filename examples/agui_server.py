"""A Python host's own AG-UI endpoint: python examples/agui_server.py [PORT]

Unlike the server's /ag-ui, it holds the kernel's credentials itself, so a front end needs none.
$TOOLKERNEL_TARGET and $TOOLKERNEL_TOKEN name the kernel, and $APPROVER_TOKEN is the host's own
credential. It lets anyone in: a real host authenticates its user, and passes them as `actor`.
"""

import os
import socket
import sys

import uvicorn
from ag_ui.encoder import EventEncoder
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from toolkernel import AsyncClient
from toolkernel.agui import Adapter, parse_input

adapter = Adapter(AsyncClient(), approver=AsyncClient(token=os.environ.get("APPROVER_TOKEN")))


async def run(request: Request) -> Response:
    try:
        input = parse_input(await request.body())
    except ValueError as error:
        return Response(str(error), 400, media_type="text/plain")
    encoder = EventEncoder()
    lines = (encoder.encode(event) async for event in adapter.run(input))
    return StreamingResponse(lines, media_type=encoder.get_content_type())


async def cancel(request: Request) -> Response:
    await adapter.cancel(request.path_params["thread_id"], request.path_params["run_id"])
    return Response(status_code=204)


app = Starlette(
    routes=[
        Route("/", run, methods=["POST"]),
        Route("/threads/{thread_id}/runs/{run_id}", cancel, methods=["DELETE"]),
    ]
)

if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8000))
    print(f"listening on 127.0.0.1:{listener.getsockname()[1]}", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])

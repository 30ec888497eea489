"""The yardstick: grpc.aio on uvloop, parsing each request and sending it back.

Given a directory, it is the floor for a durable server: it also syncs two writes for each request.
"""

import gc
import os
import sys
from pathlib import Path

import grpc
import uvloop

from toolkernel.v1.kernel_pb2 import ExecuteRequest


async def _echo(request: ExecuteRequest, context: object) -> ExecuteRequest:
    return request


async def _sync_twice(request: ExecuteRequest, context: object) -> ExecuteRequest:
    for _ in range(2):  # In place and on the event loop, which is the quickest for a lone call.
        os.pwrite(_file, request.SerializeToString(), 0)
        os.fdatasync(_file)
    return request


async def _serve() -> None:
    handler = grpc.unary_unary_rpc_method_handler(
        _sync_twice if _file else _echo, ExecuteRequest.FromString, ExecuteRequest.SerializeToString
    )
    server = grpc.aio.server(
        handlers=[grpc.method_handlers_generic_handler("bench.Echo", {"Echo": handler})]
    )
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    gc.freeze()  # As the kernel does.
    gc.set_threshold(10_000)
    print(f"listening on 127.0.0.1:{port}", flush=True)
    await server.wait_for_termination()


_file = os.open(Path(sys.argv[1], "synced"), os.O_WRONLY | os.O_CREAT) if sys.argv[1:] else 0

if __name__ == "__main__":
    uvloop.run(_serve())

"""The yardstick: grpc.aio on uvloop, parsing each request and sending it back."""

import grpc
import uvloop

from toolkernel.v1.kernel_pb2 import ExecuteRequest


async def _echo(request: ExecuteRequest, context: object) -> ExecuteRequest:
    return request


async def _serve() -> None:
    handler = grpc.unary_unary_rpc_method_handler(
        _echo, ExecuteRequest.FromString, ExecuteRequest.SerializeToString
    )
    server = grpc.aio.server(
        handlers=[grpc.method_handlers_generic_handler("bench.Echo", {"Echo": handler})]
    )
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    print(f"listening on 127.0.0.1:{port}", flush=True)
    await server.wait_for_termination()


if __name__ == "__main__":
    uvloop.run(_serve())

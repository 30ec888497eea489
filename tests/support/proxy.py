"""A gRPC proxy on loopback, which gives each RPC to the next of its servers and notes its name."""

from concurrent.futures import ThreadPoolExecutor
from itertools import cycle

import grpc


class Proxy(grpc.GenericRpcHandler):
    def __init__(self, *servers, refusing=None):
        """`refusing` is the status with which it answers ExecuteEach itself."""
        self.rpcs = []
        self.open = set()
        self._channels = cycle([server.channel() for server in servers])
        self._refusing = refusing
        self._server = grpc.server(ThreadPoolExecutor(300), [self])
        self.address = f"127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self._server.stop(0).wait()

    def service(self, details):
        def forward(request, context):
            self.rpcs.append(name := details.method.rpartition("/")[2])
            if name == "ExecuteEach" and self._refusing:
                context.abort(self._refusing, "the proxy has refused it")
            rpc = next(self._channels).unary_stream(details.method)
            responses = rpc(request, metadata=details.invocation_metadata)
            context.add_callback(responses.cancel)
            self.open.add(responses)
            try:
                yield from responses
            except grpc.RpcError as error:
                context.set_trailing_metadata(error.trailing_metadata() or ())
                context.abort(error.code(), error.details() or "")
            finally:
                self.open.remove(responses)

        return grpc.unary_stream_rpc_method_handler(forward)

"""A ToolProviderService in this process."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
from google.protobuf.json_format import ParseDict

from toolkernel.v1 import provider_pb2 as pb
from toolkernel.v1 import provider_pb2_grpc
from toolkernel.v1.call_pb2 import ToolSpec


class Provider(provider_pb2_grpc.ToolProviderServiceServicer):
    def __init__(self, port=0, credentials=None, extra=()):
        self.calls, self.cancelled = [], threading.Event()
        self._extra = extra
        self._server = grpc.server(ThreadPoolExecutor(32))
        provider_pb2_grpc.add_ToolProviderServiceServicer_to_server(self, self._server)
        address = f"127.0.0.1:{port}"
        if credentials:
            self.port = self._server.add_secure_port(address, credentials)
        else:
            self.port = self._server.add_insecure_port(address)
        self.address = f"127.0.0.1:{self.port}"

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *exc_info):
        self._server.stop(None).wait()

    def ListTools(self, request, context):
        if not request.page_token:
            tools = [ToolSpec(name="reply"), ToolSpec(name="broken", input_schema_json="{")]
            return pb.ToolProviderServiceListToolsResponse(tools=tools, next_page_token="2")
        tools = [ToolSpec(name=name) for name in ("block", *self._extra)]
        return pb.ToolProviderServiceListToolsResponse(tools=tools)

    def CallTool(self, request, context):
        """`reply` ends with the status, or sends the result, that its input holds."""
        self.calls.append((request, context.time_remaining(), dict(context.invocation_metadata())))
        input = json.loads(request.call.input_json)
        if request.call.tool_name == "block":
            over = threading.Event()
            context.add_callback(over.set)
            yield ParseDict({"progress": {"message": "1", "fraction": 0.5}}, pb.CallToolResponse())
            over.wait()
            self.cancelled.set()
        elif "padding" in input:
            yield pb.CallToolResponse(result={"content": "x" * input["padding"]})
        elif "zeros" in input:
            yield pb.CallToolResponse(result={"output_json": json.dumps([0] * input["zeros"])})
        elif "media_count" in input:
            yield pb.CallToolResponse(result={"media": [{}] * input["media_count"]})
        elif "status" not in input:
            yield ParseDict({"result": input}, pb.CallToolResponse())
        elif input["status"] != "OK":
            context.abort(grpc.StatusCode[input["status"]], "the details")

"""Sends the Python client's calls through /mcp, so that the contract tests hold there too.

MCP can only run a call and show its result. What a test reads or cancels besides goes over HTTP.
"""

import json
import threading
from contextlib import suppress

import httpx2
import pytest
from google.protobuf.json_format import MessageToDict

from tests.support.calls import eventually
from tests.support.mcp_clients import MODERN, RawHttp, facts, keyed
from tests.support.over_http import OverHttp
from toolkernel import Refusal, RefusedError, UnavailableError
from toolkernel.v1 import kernel_pb2 as pb
from toolkernel.v1.call_pb2 import OUTCOME_SUCCESS, Effect

over_mcp_too = pytest.mark.parametrize("each_transport", ["grpc", "http", "mcp"], indirect=True)


class OverMcp(OverHttp):
    def __init__(self, server, token):
        self._mcp = RawHttp(server, MODERN, token)
        super().__init__(self._mcp.http)

    def unary(self, method, request, timeout=None):
        if method != "Execute":
            return super().unary(method, request, timeout)
        assert {field.name for field, _ in request.ListFields()} <= {"call", "wait"}
        call = request.call
        key = {"id": call.id, "session_id": call.session_id, "turn": call.turn}
        if request.wait == pb.WAIT_NONE:
            replayed = self._stored(key) is not None
            threading.Thread(target=self._call_in_background, args=[call], daemon=True).start()
            stored = eventually(lambda: self._stored(key))
        else:
            result = self._call(call)
            stored, replayed = self._stored(key), facts(result)["replayed"]
            assert result["content"][0]["text"] == stored.result.content
            assert result["isError"] == (stored.result.outcome != OUTCOME_SUCCESS)
            assert f"EFFECT_{facts(result)['effect'].upper()}" == Effect.Name(stored.result.effect)
        result = stored.result if stored.HasField("result") else None
        return pb.ExecuteResponse(call=stored.call, result=result, replayed=replayed)

    def _call(self, call):
        meta = keyed(call.session_id, call.id, **{"toolkernel/turn": call.turn})
        arguments = json.loads(call.input_json) if call.input_json else MessageToDict(call.input)
        try:
            answer = self._mcp.call(call.tool_name, arguments, meta)
        except httpx2.TransportError as error:
            raise UnavailableError(str(error)) from None
        if error := answer.get("error"):
            raise RefusedError(Refusal(error["data"]["code"]), error["message"])
        return answer["result"]

    def _call_in_background(self, call):
        with suppress(UnavailableError):  # The test may end first.
            self._call(call)

    def _stored(self, key):
        with suppress(RefusedError):
            return super().unary("GetCall", pb.GetCallRequest(call=key))
        return None

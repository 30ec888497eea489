"""Carries the Python client's requests as curl would, so that the same tests hold over HTTP."""

import json
from base64 import b64decode
from contextlib import contextmanager

import httpx2
from google.protobuf.json_format import MessageToJson, Parse
from google.protobuf.message_factory import GetMessageClass
from google.rpc.error_details_pb2 import RetryInfo

from toolkernel import Refusal, RefusedError, UnavailableError
from toolkernel.v1 import kernel_pb2, plan_pb2
from toolkernel_server.transports.http import codecs

RPCS = {
    method.name: method
    for module in (kernel_pb2, plan_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}


def path(name):
    return f"/{RPCS[name].containing_service.full_name}/{name}"


def server_sent_events(response):
    """Yield the fields of each event."""
    fields = {}
    for line in response.iter_lines():
        name, _, value = line.partition(": ")
        if name:
            fields[name] = value
        elif not line and fields:
            yield fields
            fields = {}


def details(error, message_type):
    """Return an error's details of this type, from Connect's JSON."""
    found = [d["value"] for d in error["details"] if d["type"] == message_type.DESCRIPTOR.full_name]
    return [message_type.FromString(b64decode(value + "==")) for value in found]


class OverHttp:
    """It has the methods of the blocking client's transport."""

    def __init__(self, http):
        self.http = http
        self.close = http.close

    def unary(self, method, request, timeout=None):
        with self._post(method, request, timeout) as response:
            return _parse(method, response.read())

    def stream(self, method, request, timeout=None):
        with self._post(method, request, timeout) as response:
            for event in server_sent_events(response):
                if event.get("event") == "error":
                    raise _error(json.loads(event["data"]))
                yield _parse(method, event["data"])

    @contextmanager
    def _post(self, method, request, timeout):
        headers = {"content-type": "application/json"}
        if timeout:
            headers["connect-timeout-ms"] = str(round(timeout * 1000))
        body = MessageToJson(request)
        try:
            with self.http.stream("POST", path(method), content=body, headers=headers) as response:
                if response.is_error:
                    raise _error(json.loads(response.read()))
                yield response
        except httpx2.TransportError as error:
            raise UnavailableError(str(error)) from None


def _parse(method, text):
    response_type = GetMessageClass(RPCS[method].output_type)
    if len(text) > 100_000:  # protobuf's own parser would take seconds over the largest tests.
        return codecs._from_json(text if isinstance(text, bytes) else text.encode(), response_type)
    return Parse(text, response_type())


def _error(error):
    if error["code"] in ("unavailable", "deadline_exceeded"):
        return UnavailableError(error["message"])
    delays = [each.retry_delay.ToTimedelta().total_seconds() for each in details(error, RetryInfo)]
    return RefusedError(Refusal(error["code"].upper()), error["message"], *delays)

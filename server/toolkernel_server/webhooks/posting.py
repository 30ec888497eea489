"""Posts one event to an endpoint, signed as Standard Webhooks specifies."""

import asyncio
import base64
import hashlib
import hmac
import time
from typing import NamedTuple
from urllib.parse import urlencode

import httpx2
import msgspec
from google.protobuf.json_format import MessageToDict

from toolkernel import Event
from toolkernel._shared import wire
from toolkernel.v1 import event_pb2
from toolkernel_server.config.webhooks import Webhook
from toolkernel_server.executors.http.client import check_url, make_client
from toolkernel_server.units import KIB

_TIMEOUT = 15.0
_MAX_RESPONSE_BYTES = 64 * KIB


class Failure(NamedTuple):
    cause: str
    retry_after: float = 0


class Endpoint:
    def __init__(self, webhook: Webhook, console_url: str | None) -> None:
        """This raises ConfigError."""
        self._webhook = webhook
        self._console_url = console_url
        self._url = check_url(webhook.url)
        self.label = f"the webhook at {self._url.netloc.decode()} for the scope {webhook.scope!r}"
        """It leaves out the rest of the URL, which may hold a secret."""
        self._client: httpx2.AsyncClient | None = None

    async def post(self, event: Event) -> Failure | None:
        self._client = self._client or make_client(self._url, {}, None, _MAX_RESPONSE_BYTES)
        body = _body(self._webhook.scope, event, self._console_url)
        headers = _headers(self._webhook, event, body)
        response = None
        try:
            async with (
                asyncio.timeout(_TIMEOUT),
                self._client.stream("POST", self._url, content=body, headers=headers) as response,
            ):
                await response.aread()  # This lets the connection be used again.
        except (httpx2.HTTPError, TimeoutError) as error:
            if response is None:  # Otherwise the status has come, and nothing else counts.
                return Failure(f"it did not answer ({type(error).__name__})")
        if response.is_success:
            return None
        asked = response.headers.get("retry-after", "")
        return Failure(
            f"it answered {response.status_code}", float(asked) if asked.isdecimal() else 0
        )

    async def close(self) -> None:
        if self._client:
            await self._client.aclose()


def _body(scope: str, event: Event, console_url: str | None) -> bytes:
    wire.write_event(message := event_pb2.Event(), event)
    data = MessageToDict(message, preserving_proto_field_name=True)
    type = event.kind.replace("_", ".", 1)
    body = {"type": type, "timestamp": event.timestamp, "scope": scope, "data": data}
    if console_url:
        call = event.call
        key = {"id": call.id, "session": call.session_id, "turn": call.turn, "scope": scope}
        body["url"] = f"{console_url.rstrip('/')}/call?{urlencode(key)}"
    return msgspec.json.encode(body)


def _headers(webhook: Webhook, event: Event, body: bytes) -> dict[str, str]:
    # The time is part of the id, because a new store uses the same sequences again.
    identity = msgspec.json.encode([webhook.scope, event.sequence, event.timestamp])
    id, sent_at = f"msg_{hashlib.sha256(identity).hexdigest()[:32]}", int(time.time())
    signature = hmac.digest(webhook.key, f"{id}.{sent_at}.".encode() + body, "sha256")
    return {
        "content-type": "application/json",
        "webhook-id": id,
        "webhook-timestamp": str(sent_at),
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }

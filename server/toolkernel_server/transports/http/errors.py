"""Failures as HTTP reports them. Every route answers one in the Connect protocol's JSON form."""

import math
from base64 import b64encode
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any, NamedTuple

from toolkernel._shared.value import EMPTY_MAP
from toolkernel_server.api.status import Status, describe
from toolkernel_server.transports.statuses import status_message

# The Connect protocol gives these.
_HTTP_STATUS = {
    "INVALID_ARGUMENT": HTTPStatus.BAD_REQUEST,
    "FAILED_PRECONDITION": HTTPStatus.BAD_REQUEST,
    "OUT_OF_RANGE": HTTPStatus.BAD_REQUEST,
    "UNAUTHENTICATED": HTTPStatus.UNAUTHORIZED,
    "PERMISSION_DENIED": HTTPStatus.FORBIDDEN,
    "NOT_FOUND": HTTPStatus.NOT_FOUND,
    "ALREADY_EXISTS": HTTPStatus.CONFLICT,
    "RESOURCE_EXHAUSTED": HTTPStatus.TOO_MANY_REQUESTS,
    "INTERNAL": HTTPStatus.INTERNAL_SERVER_ERROR,
    "UNIMPLEMENTED": HTTPStatus.NOT_IMPLEMENTED,
    "UNAVAILABLE": HTTPStatus.SERVICE_UNAVAILABLE,
    "DEADLINE_EXCEEDED": HTTPStatus.GATEWAY_TIMEOUT,
}


class Failure(NamedTuple):
    status: Status
    http_status: HTTPStatus
    headers: Mapping[str, str]

    def as_json(self) -> dict[str, Any]:
        described = status_message(self.status)
        details = [
            {"type": detail.TypeName(), "value": unpadded_base64(detail.value)}
            for detail in described.details
        ]
        return {"code": self.status.code.lower(), "message": described.message, "details": details}


class HttpError(Exception):
    """The port refuses a request for a reason that the API does not know of."""

    def __init__(
        self,
        code: str,
        message: str,
        http_status: HTTPStatus | None = None,
        headers: Mapping[str, str] = EMPTY_MAP,
    ) -> None:
        super().__init__(message)
        self.failure = Failure(Status(code, message), http_status or _HTTP_STATUS[code], headers)


class DisconnectedError(Exception):
    """The client has gone, so there is nobody to answer."""


def failure_of(error: Exception) -> Failure:
    if isinstance(error, HttpError):
        return error.failure
    status = describe(error)
    headers = {}
    if status.retry_delay is not None:
        headers["retry-after"] = str(math.ceil(status.retry_delay))
    if status.code == "UNAVAILABLE":  # A new connection may reach another replica.
        headers["connection"] = "close"
    return Failure(status, _HTTP_STATUS[status.code], headers)


def unpadded_base64(data: bytes) -> str:
    return b64encode(data).decode().rstrip("=")

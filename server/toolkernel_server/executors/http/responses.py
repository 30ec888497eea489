"""What an HTTP response means for a call."""

from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import partial
from http import HTTPStatus
from typing import NamedTuple

import httpx2
import msgspec

from toolkernel import Artifacts, ErrorKind, ExecutionContext, ToolResult
from toolkernel_server.executors import undecodable
from toolkernel_server.executors.content import Parts
from toolkernel_server.executors.http.client import Delivery
from toolkernel_server.executors.json_outputs import decode_output, result_with

READING_METHODS = ("GET", "HEAD")
# A gateway lost touch with the server behind it, which may have acted.
_GATEWAY_FAILURES = (HTTPStatus.BAD_GATEWAY, HTTPStatus.GATEWAY_TIMEOUT)
_NOT_NOW = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_EARLY, HTTPStatus.TOO_MANY_REQUESTS)


class Sent(NamedTuple):
    is_idempotent: bool
    was_redirected: bool
    is_in_doubt: bool
    attempt: int


def result_of(response: httpx2.Response, context: ExecutionContext, sent: Sent) -> ToolResult:
    status, parts = response.status_code, Parts(context)
    if location := _location_of_the_result(response):
        return ToolResult.success({"location": location})
    output = _body(response, parts, context.artifacts)
    if response.is_success:
        return parts.attach_to(result_with(output, ToolResult.success))
    failure = partial(
        ToolResult.failure,
        answered(status),
        kind=ErrorKind.WORKER_LOST if sent.is_in_doubt else ErrorKind.EXECUTION_ERROR,
        retryable=not sent.is_in_doubt and _is_retryable(response, sent),
        retry_after=seconds_in(response.headers.get("retry-after")),
    )
    return parts.attach_to(result_with(output or None, lambda each: failure(output=each)))


def answered(status: int) -> str:
    return f"The server answered {status} {httpx2.codes.get_reason_phrase(status)}".strip() + "."


def leaves_in_doubt(method: str, noted: Delivery) -> bool:
    """Tell whether an answer that is not a success leaves open what the request did."""
    if method in READING_METHODS:
        return noted.status in _GATEWAY_FAILURES
    # Servers send 302 both to the page of what they have just done, and to a login form.
    if noted.saw_other or noted.status == HTTPStatus.FOUND:
        return True
    is_server_error = noted.status >= HTTPStatus.INTERNAL_SERVER_ERROR
    return is_server_error and not was_turned_away(noted.status, noted.retry_after)


def was_turned_away(status: int, retry_after: str | None) -> bool:
    """Tell whether HTTP says that the server did not act, and may be asked again."""
    # A bare 503 is also what some proxies say when the server behind them dies in mid-request.
    is_busy = status == HTTPStatus.SERVICE_UNAVAILABLE and retry_after is not None
    return is_busy or status in _NOT_NOW


def _is_retryable(response: httpx2.Response, sent: Sent) -> bool:
    status, retry_after = response.status_code, response.headers.get("retry-after")
    if sent.was_redirected and not sent.is_idempotent:
        return False  # The tool may have acted, whatever the next page says.
    if status == HTTPStatus.CONFLICT:
        # It may mean that an earlier request with this Idempotency-Key is still in progress.
        names_the_key = b"idempoten" in response.content[:4096].lower()
        return sent.attempt > 1 or retry_after is not None or names_the_key
    is_down = status == HTTPStatus.SERVICE_UNAVAILABLE
    return was_turned_away(status, retry_after) or (is_down and sent.is_idempotent)


def _location_of_the_result(response: httpx2.Response) -> str | None:
    has_acted = response.status_code == HTTPStatus.SEE_OTHER and response.request.method != "GET"
    has_no_more = response.is_success and not response.content.strip()
    return response.headers.get("location") if has_acted or has_no_more else None


def _body(response: httpx2.Response, parts: Parts, artifacts: Artifacts) -> object:
    media_type = response.headers.get("content-type", "").partition(";")[0].strip().lower()
    is_json, charset = media_type.endswith("json"), response.charset_encoding or "UTF-8"
    with suppress(UnicodeError, LookupError):
        if is_json or media_type.startswith("text/"):
            text, notice = undecodable.decode(response.content, "body", artifacts, charset)
            if notice:
                return f"{notice}\n{text}"
            with suppress(msgspec.DecodeError, RecursionError):
                return decode_output(text) if is_json else text
            return text
        if not media_type.startswith(("image/", "audio/", "application/pdf")):
            return response.content.decode(charset)
    parts.add_bytes(response.content, media_type or "application/octet-stream")
    return parts.text


def seconds_in(retry_after: str | None) -> float:
    """Read a Retry-After header, which holds seconds or a date."""
    with suppress(ValueError):
        return float(retry_after or 0)
    with suppress(ValueError, TypeError, OverflowError):
        date = parsedate_to_datetime(retry_after or "")  # One of HTTP's three forms has no zone.
        return (date.replace(tzinfo=date.tzinfo or UTC) - datetime.now(UTC)).total_seconds()
    return 0.0

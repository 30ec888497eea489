"""The server's log, as lines of text or of JSON, and the scrubbing of whatever is logged."""

import json
import logging
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from typing import Any

from toolkernel._shared.text import inert
from toolkernel._shared.tracing import trace_headers
from toolkernel_server.kernel.observer import current_call
from toolkernel_server.redaction.keyring import without_credentials
from toolkernel_server.redaction.printing import scrub_printing
from toolkernel_server.redaction.scrubbing import MASK_EVERYTHING

# These may quote a credential when no call is in hand, as in the URL of a request.
_OUR_LOGGERS = ("toolkernel", "httpx2", "httpcore2", "mcp")


def configure(format: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json=format == "json"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("toolkernel").setLevel(logging.INFO)


def scrub_what_tools_print() -> None:
    """Call it after `configure`. An inline or thread tool prints to the server's own streams."""
    scrub_printing(lambda text: _scrubbed(text) if current_call.get() else text)


@cache
def scrub_records() -> None:
    """Scrub for a program that has its own handlers. Its own entries stay as they are."""
    make_record = logging.getLogRecordFactory()

    def make_scrubbed(*arguments: Any, **keywords: Any) -> logging.LogRecord:
        record = make_record(*arguments, **keywords)
        if current_call.get() or str(record.name).partition(".")[0] in _OUR_LOGGERS:
            with suppress(Exception):  # A handler reports a message that cannot be formatted.
                _scrub_record(record)
        return record

    logging.setLogRecordFactory(make_scrubbed)


def _scrub_record(record: logging.LogRecord) -> None:
    if record.exc_info:
        trace = logging.Formatter().formatException(record.exc_info)
        if (scrubbed := _scrubbed(trace, record.name)) != trace:
            record.exc_info, record.exc_text = None, scrubbed
    message = record.getMessage()
    if (scrubbed := _scrubbed(message, record.name)) != message:
        record.msg, record.args = scrubbed, ()


def _scrubbed(text: str, logger: str = "") -> str:
    text, call = without_credentials(text), current_call.get()
    # The server's own entries quote no value, so they stay when all of a tool's text is hidden.
    if call and not (call.scrubber is MASK_EVERYTHING and logger == "toolkernel"):
        return call.scrubber.text(text)
    return text


class _Formatter(logging.Formatter):
    def __init__(self, *, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        message, call = _scrubbed(super().format(record), record.name), current_call.get()
        if not self._as_json:
            # Later lines are indented, so that no text from a tool can pass for an entry.
            text = inert(message).replace("\n", "\n  ")
            return f"{self.formatTime(record)} {record.levelname} {text}"
        entry: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": message,
        }
        if call:
            scope, session_id, turn, id = call.key
            entry |= {"scope": scope, "session_id": session_id, "turn": turn, "call_id": id}
            entry["tool"] = call.tool_name
        if traceparent := trace_headers().get("traceparent"):
            entry["trace_id"], entry["span_id"] = traceparent.split("-")[1:3]
        return json.dumps(entry)

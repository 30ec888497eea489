"""The server's log, on standard error: lines of text, or of JSON."""

import json
import logging
from datetime import UTC, datetime

from toolkernel._shared.text import inert
from toolkernel._shared.tracing import trace_headers
from toolkernel_server.kernel.observer import current_call
from toolkernel_server.redaction.keyring import without_credentials
from toolkernel_server.redaction.scrubbing import MASK_EVERYTHING


def configure(format: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json=format == "json"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("toolkernel").setLevel(logging.INFO)


class _Formatter(logging.Formatter):
    def __init__(self, *, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        message, call = without_credentials(super().format(record)), current_call.get()
        # The server's own entries quote no value, so they stay when all of a tool's text is hidden.
        if call and not (call.scrubber is MASK_EVERYTHING and record.name == "toolkernel"):
            message = call.scrubber.text(message)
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

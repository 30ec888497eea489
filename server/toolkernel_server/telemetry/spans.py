"""Makes one span for each call, in OpenTelemetry's GenAI conventions, and feeds the metrics.

A span's tags and captured content must be masked, which can take seconds for a large call. Such a
span is finished on a thread, with the time at which its call ended, and no call waits for it. If
that thread is too far behind, or the server is stopping, the span goes out without its tags and
content. It never goes out unmasked.
"""

import logging
import math
import os
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

from opentelemetry import context, trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from toolkernel import ErrorKind
from toolkernel._shared.text import capped
from toolkernel_server.calls.records import CallRecord
from toolkernel_server.calls.request import Request
from toolkernel_server.calls.status import Status
from toolkernel_server.redaction.masking import masked, size_to_mask
from toolkernel_server.redaction.pointers import redacted_inputs
from toolkernel_server.redaction.scrubbing import scrubber_of_redacted
from toolkernel_server.store.protocol import Backlog
from toolkernel_server.telemetry.metrics import Metrics
from toolkernel_server.units import KIB, MIB

_log = logging.getLogger("toolkernel")

_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_MAX_CAPTURED_BYTES = 32 * KIB
# A batch's calls can all end in one turn of the event loop, so even modest ones add up.
_MAX_BYTES_TO_MASK_ON_THE_LOOP = KIB
_MAX_BACKLOG_BYTES = 32 * MIB
_CLOSE_TIMEOUT = 2.0


class OpenTelemetry:
    def __init__(self) -> None:
        self._tracer = trace.get_tracer("toolkernel")
        self._metrics = Metrics()
        self._captures = os.environ.get(_CAPTURE, "").lower() in (
            "true",
            "span_only",
            "span_and_event",
        )
        self._masker = ThreadPoolExecutor(1, "span-masking")
        self._backlog: deque[tuple[Future[None], int]] = deque()
        self._backlog_bytes = 0
        self._mask_until = math.inf

    def close(self) -> None:
        """Block until every span has ended. No new masking starts after `_CLOSE_TIMEOUT`."""
        self._mask_until = time.monotonic() + _CLOSE_TIMEOUT
        self._masker.shutdown()

    def measure_queue(self, depths: Callable[[], Mapping[str, int]]) -> None:
        self._metrics.measure_queue(depths)

    def note_backlog(self, backlog: Backlog) -> None:
        self._metrics.note_backlog(backlog)

    @contextmanager
    def observe(self, latest: Callable[[], tuple[Status, Request | None]]) -> Iterator[None]:
        span = self._start_span(*latest())
        token = context.attach(trace.set_span_in_context(span))
        try:
            yield
        finally:
            context.detach(token)
            status, request = latest()
            if status.result:
                self._metrics.count(status, status.result)
            if request:
                self._end_span(span, CallRecord(status, request))
            else:
                _end(span, status, None, time.time_ns())

    def _start_span(self, status: Status, request: Request | None) -> trace.Span:
        """Nothing here keeps the request, so that a waiting call can drop its input."""
        return self._tracer.start_span(
            f"execute_tool {status.tool_name}",
            TraceContextTextMapPropagator().extract(request.options.trace if request else {}),
            start_time=int(status.created_at.timestamp() * 1e9),
            attributes=_attributes(status),
        )

    def _end_span(self, span: trace.Span, record: CallRecord) -> None:
        ended_at = time.time_ns()
        if not span.is_recording():
            span.end()
            return
        status, request = record
        has_texts = request.context.tags or self._captures
        size = size_to_mask(request, status.result) if has_texts else 0
        if size <= _MAX_BYTES_TO_MASK_ON_THE_LOOP:
            self._mask_and_end(span, record, ended_at)
        elif self._has_room_in_backlog():
            job = self._masker.submit(self._mask_and_end, span, record, ended_at)
            self._backlog.append((job, size))
            self._backlog_bytes += size
        else:
            _end(span, status, None, ended_at)

    def _has_room_in_backlog(self) -> bool:
        """Only the event loop counts the backlog, so the count needs no lock."""
        while self._backlog and self._backlog[0][0].done():
            self._backlog_bytes -= self._backlog.popleft()[1]
        return self._backlog_bytes < _MAX_BACKLOG_BYTES and self._mask_until == math.inf

    def _mask_and_end(self, span: trace.Span, record: CallRecord, ended_at: int) -> None:
        texts = None
        try:
            if time.monotonic() < self._mask_until:
                texts = self._masked_texts(record)
        except Exception:
            _log.exception("the span of %s could not be masked", record.status.key)
        _end(span, record.status, texts, ended_at)

    def _masked_texts(self, record: CallRecord) -> dict[str, str]:
        """Return the attributes that hold the caller's or the tool's own text."""
        texts: dict[str, str] = {}
        if tags := record.request.context.tags:
            texts |= scrubber_of_redacted(redacted_inputs(record.request)).map(tags)
        if self._captures and record.status.result:
            shown, _ = masked(record.request, record.view())
            assert shown.result
            texts["gen_ai.tool.call.arguments"] = capped(shown.call.input_json, _MAX_CAPTURED_BYTES)
            texts["gen_ai.tool.call.result"] = capped(shown.result.content, _MAX_CAPTURED_BYTES)
        return texts


def _end(span: trace.Span, status: Status, texts: Mapping[str, str] | None, ended_at: int) -> None:
    # The tags go first, so that none can pass for one of our own attributes.
    span.set_attributes({**(texts or {}), **_attributes(status)})
    if texts is None:
        span.set_attribute("toolkernel.text_omitted", True)
    if result := status.result:
        span.set_attribute("toolkernel.outcome", str(result.outcome))
        span.set_attribute("toolkernel.effect", str(result.effect))
        span.set_attribute("toolkernel.attempts", status.attempt)
        if error := result.error:
            span.set_attribute("error.type", str(error.kind))
            # What a model can read and act on is not the service's error.
            if error.kind in (ErrorKind.UNHANDLED_ERROR, ErrorKind.WORKER_LOST):
                span.set_status(trace.StatusCode.ERROR)
    span.end(ended_at)


def _attributes(status: Status) -> dict[str, str | int]:
    key = status.key
    return {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": status.tool_name,
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": key.id,
        "gen_ai.conversation.id": key.session_id,
        "toolkernel.scope": key.scope,
        "toolkernel.turn": key.turn,
    }

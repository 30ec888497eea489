"""How traces, metrics and logs learn about calls."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Protocol

import msgspec

from toolkernel_server.calls.request import CallKey, Request
from toolkernel_server.calls.status import Status
from toolkernel_server.redaction.scrubbing import Scrubber
from toolkernel_server.store.protocol import Backlog


class Observer(Protocol):
    def observe(
        self, latest: Callable[[], tuple[Status, Request | None]]
    ) -> AbstractContextManager[object]:
        """The kernel stays inside this context for as long as it works on the call.

        The request is there at the start, and once the call has ended.
        """

    def measure_queue(self, depths: Callable[[], Mapping[str, int]]) -> None:
        """`depths` counts unfinished calls by state, and is safe on any thread."""

    def note_backlog(self, backlog: Backlog) -> None:
        """The kernel calls this every few seconds."""


class CurrentCall(msgspec.Struct, frozen=True):
    key: CallKey
    tool_name: str
    scrubber: Scrubber
    may_quote_errors: bool = True
    """If not, an exception's message could hold a redacted value that the scrubber lacks."""


current_call: ContextVar[CurrentCall | None] = ContextVar("call_in_hand", default=None)
"""Log records take their call from here, including those of hooks and inline tools."""

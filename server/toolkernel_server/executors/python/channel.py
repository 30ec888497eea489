"""A worker's end of its two sockets: one for messages, and one for stop requests and open files."""

import socket
import threading
from collections.abc import Sequence

from toolkernel import ToolResult
from toolkernel_server.executors.python import messages
from toolkernel_server.processes.framing import frame, read_frame
from toolkernel_server.results.checking import checked, checked_files
from toolkernel_server.results.outputs import (
    MAX_BYTES_IN_MEMORY,
    File,
    OutputLimits,
    size_of,
    within_limit,
    without_output,
)


class Channel:
    def __init__(self, main_fd: int, side_fd: int) -> None:
        self._main, self._side = socket.socket(fileno=main_fd), socket.socket(fileno=side_fd)
        self._main.set_inheritable(False)
        self._side.set_inheritable(False)
        self._incoming = self._main.makefile("rb")
        self._sending = threading.Lock()

    def receive(self) -> bytes:
        return read_frame(self._incoming)

    def wait_for_stop(self) -> str | None:
        """Return the reason, or None if the server is gone."""
        try:
            reason = self._side.recv(4096)
        except ConnectionError:
            return None
        return reason.decode(errors="replace").strip() if reason else None

    def send(self, message: messages.FromWorker) -> None:
        with self._sending:
            self._main.sendall(frame(message))

    def pack(
        self,
        result: ToolResult,
        files: Sequence[File],
        request: messages.RunTool | messages.Exited,
        limits: OutputLimits,
    ) -> messages.Returned:
        """Return the answer to send. A large result goes ahead of it, as an open file."""
        result, kept = within_limit(checked(result), limits.max_output_bytes), tuple[File, ...]()
        if files:
            owner = request.idempotency_key
            result, kept = checked_files(result, files, owner, limits.max_output_bytes)
        if request.needs_whole_output or size_of(result, kept) <= MAX_BYTES_IN_MEMORY:
            return messages.Returned(result, kept)

        # Most workers never come this far, and start sooner without these.
        from toolkernel_server.executors.spool import write_spool
        from toolkernel_server.redaction.scrubbing import scrubber_of_secrets

        result, spool = write_spool(
            *scrubber_of_secrets(request.values_to_mask).output(result, kept), limits
        )
        if spool:
            socket.send_fds(self._side, [b"\0"], [spool.descriptor])
        return messages.Returned(without_output(result), (), spool.summary if spool else None)

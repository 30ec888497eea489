"""The worker process: it imports a module of tools, then runs one call at a time.

Calls come over a socket of their own, so nothing that a tool prints or reads can disturb them.
A worker that is asked to stop a call is never given another.
"""

import gc
import os
import signal
import socket
import threading
import traceback
from collections.abc import Callable
from contextvars import copy_context
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from toolkernel import Artifacts, Canceller
from toolkernel._text import capped
from toolkernel._tracing import continuing
from toolkernel_server.executors.loading import load_module
from toolkernel_server.executors.python import messages
from toolkernel_server.executors.python.functions import ToolFunction, find_functions
from toolkernel_server.model.errors import ConfigError
from toolkernel_server.model.outputs import within_limit

if TYPE_CHECKING:
    import asyncio

_MAX_TEXT_BYTES = 64 * 1024


class _Run:
    def __init__(
        self,
        canceller: Canceller,
        artifacts: Artifacts,
        request: messages.Run,
        send: Callable[[messages.FromWorker], None],
    ) -> None:
        self.canceller = canceller
        self.artifacts = artifacts
        self.idempotency_key = request.idempotency_key
        self.secrets = request.secrets
        self.trace_headers = request.trace_headers
        self.ended = False
        self._send = send

    def progress(self, message: str, fraction: float | None) -> None:
        if not self.ended:  # A thread that the tool left behind must not speak for the next call.
            self._send(messages.Progress(capped(message, _MAX_TEXT_BYTES), fraction))


class _Worker:
    def __init__(self, channel: socket.socket) -> None:
        self._channel = channel
        self._incoming = channel.makefile("rb")
        self._sending = threading.Lock()
        self._pid = os.getpid()
        # Made before the call that it is for arrives, so that a stop cannot overtake it.
        self._canceller = Canceller()

    def serve(self) -> None:
        gc.freeze()
        gc.enable()
        load = messages.decode_load(self._receive())
        try:
            functions = find_functions(load_module(load.module, Path(load.base_dir)))
            for name in load.tool_names:
                if name not in functions:
                    raise ConfigError(f"{load.module} no longer has the tool {name!r}")
                functions[name].warm_up()
        except ConfigError as error:
            self._send(messages.Ready(capped(str(error), _MAX_TEXT_BYTES)))
            return
        self._send(messages.Ready())
        while True:
            request = messages.decode_run(self._receive())
            answer = self._run(functions[request.tool_name], request, load.max_output_bytes)
            self._canceller = Canceller()
            self._send(answer)

    def listen_for_stop(self, pipe: int) -> None:
        """A thread, not a signal handler, so that callbacks run while the tool is inside C code."""
        if reason := os.read(pipe, 4096):
            self._canceller.cancel(reason.decode(errors="replace").strip())

    @cached_property
    def _runner(self) -> "asyncio.Runner":
        """One event loop for all calls, so that tools can keep connections between them."""
        import asyncio

        return asyncio.Runner()

    def _run(
        self, function: ToolFunction, request: messages.Run, max_bytes: int
    ) -> messages.FromWorker:
        run = _Run(self._canceller, Artifacts(max_bytes), request, self._send)
        context = replace(request.context, _run=run)
        input = msgspec.json.decode(request.input_json)
        try:
            with continuing(request.trace_headers):
                if function.is_async:
                    running = function.call_async(input, context)
                    result = self._runner.run(running, context=copy_context())
                else:
                    result = function.call(input, context)
            return messages.Returned(within_limit(result, max_bytes), run.artifacts._files)
        except BaseException as error:
            message, trace = (
                capped(text, _MAX_TEXT_BYTES) for text in (str(error), traceback.format_exc())
            )
            return messages.Raised(type(error).__name__, message, trace, run.artifacts._files)
        finally:
            run.ended = True
            if os.getpid() != self._pid:  # The tool forked, and the copy came back here too.
                os._exit(0)

    def _receive(self) -> bytes:
        header = self._incoming.read(messages.HEADER.size)
        if not header:
            raise SystemExit
        return self._incoming.read(*messages.HEADER.unpack(header))

    def _send(self, message: messages.FromWorker) -> None:
        with self._sending:
            self._channel.sendall(messages.frame(message))


def main(channel_fd: int, stop_fd: int) -> None:
    for fd in (channel_fd, stop_fd):
        os.set_inheritable(fd, False)
    # The group's SIGTERM is for the tool's children. Unlike SIG_IGN, a handler is not inherited.
    signal.signal(signal.SIGTERM, lambda number, frame: None)
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    worker = _Worker(socket.socket(fileno=channel_fd))
    threading.Thread(target=worker.listen_for_stop, args=[stop_fd], daemon=True).start()
    try:
        worker.serve()
    except ConnectionError:  # The server is gone.
        return

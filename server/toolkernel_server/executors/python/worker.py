"""The worker process: it imports a module of tools, then runs one call at a time.

Calls come over a socket of their own, so nothing that a tool prints or reads can disturb them.
A worker that is asked to stop a call is never given another.
"""

import gc
import os
import signal
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from toolkernel import Artifacts, Canceller, OutputStream, ToolResult
from toolkernel._shared.artifacts import take_files
from toolkernel._shared.text import capped
from toolkernel._shared.tracing import continuing
from toolkernel_server.errors import ConfigError
from toolkernel_server.executors import user_modules
from toolkernel_server.executors.loading import load_module
from toolkernel_server.executors.python import messages
from toolkernel_server.executors.python.arguments import read_arguments
from toolkernel_server.executors.python.channel import Channel
from toolkernel_server.executors.python.describing import describe_all
from toolkernel_server.executors.python.finding import find_functions
from toolkernel_server.executors.python.functions import ToolFunction
from toolkernel_server.executors.python.output_buffer import OutputBuffer
from toolkernel_server.executors.python.throttle import ProgressThrottle
from toolkernel_server.redaction.printing import scrub_printing
from toolkernel_server.results.outputs import OutputLimits

if TYPE_CHECKING:
    import asyncio

_MAX_TEXT_BYTES = 64 * 1024
_RAISED = ToolResult.failure("The tool raised an exception.")


class _WorkerAttempt:
    def __init__(
        self,
        canceller: Canceller,
        artifacts: Artifacts,
        request: messages.RunTool,
        channel: Channel,
    ) -> None:
        self.canceller = canceller
        self.artifacts = artifacts
        self.idempotency_key = request.idempotency_key
        self.attempt_key = request.attempt_key
        self.secrets = request.secrets
        self.trace_headers = request.trace_headers
        self._reports = ProgressThrottle(channel.send)
        self._output = OutputBuffer(channel.send)

    def progress(self, message: str, fraction: float | None) -> None:
        self._reports.add(messages.Progress(capped(message, _MAX_TEXT_BYTES), fraction))

    def write_output(self, stream: OutputStream, data: bytes) -> None:
        self._output.write(stream, data)

    def close(self) -> None:
        self._reports.close()
        self._output.close()


class _Worker:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._pid = os.getpid()
        # Each canceller is made before its call arrives, so that a stop cannot overtake the call.
        self._canceller = Canceller()
        # It outlasts its call, since a thread that the tool has left behind may still print.
        self._scrub: Callable[[str], str] = str

    def serve(self) -> None:
        scrub_printing(lambda text: self._scrub(text))
        gc.freeze()
        gc.enable()
        load = messages.decode_load(self._channel.receive())
        user_modules.import_from(load.code)
        try:
            functions = find_functions(load_module(load.module, Path(load.base_dir)))
            described = describe_all(functions) if load.describes else []
            for name in load.tool_names:
                if name not in functions:
                    raise ConfigError(f"{load.module} no longer has the tool {name!r}")
                functions[name].warm_up()
        except ConfigError as error:
            self._channel.send(messages.Ready(capped(str(error), _MAX_TEXT_BYTES)))
            return
        self._channel.send(messages.Ready(None, described, load.code if load.describes else {}))
        while True:
            request = messages.decode_run(self._channel.receive())
            self._answer(functions[request.tool_name], request, load.limits)

    def listen_for_stop(self) -> None:
        """Wait on a thread. Unlike a signal handler, it runs while the tool is inside C code."""
        while (reason := self._channel.wait_for_stop()) is not None:
            self._canceller.cancel(reason)
        # The server is gone, and its guardian may have died with it.
        with suppress(OSError):  # In a sandbox, the worker may lead no group.
            os.killpg(self._pid, signal.SIGKILL)
        os._exit(1)

    @cached_property
    def _runner(self) -> "asyncio.Runner":
        """All calls share one event loop, so that tools can keep connections between them."""
        import asyncio

        return asyncio.Runner()

    def _answer(
        self, function: ToolFunction, request: messages.RunTool, limits: OutputLimits
    ) -> None:
        if request.secrets:
            from toolkernel_server.redaction.scrubbing import scrubber_of_secrets

            self._scrub = scrubber_of_secrets(request.secrets.values()).text
        artifacts = Artifacts(limits.max_output_bytes, request.idempotency_key)
        attempt = _WorkerAttempt(self._canceller, artifacts, request, self._channel)
        ended = self._run(function, request, attempt)
        attempt.close()
        result, raised = (_RAISED, ended) if isinstance(ended, messages.Raised) else (ended, None)
        answer = self._channel.pack(result, take_files(artifacts), request, limits)
        answer.raised = raised
        self._canceller = Canceller()
        self._channel.send(answer)

    def _run(
        self, function: ToolFunction, request: messages.RunTool, run: _WorkerAttempt
    ) -> ToolResult | messages.Raised:
        context = replace(request.context, _attempt=run)
        input = read_arguments(request.input_json)
        try:
            with continuing(request.trace_headers):
                if function.is_async:
                    running = function.call_async(input, context)
                    return self._runner.run(running, context=copy_context())
                return function.call(input, context)
        except BaseException as error:
            message, trace = (
                capped(text, _MAX_TEXT_BYTES) for text in (str(error), traceback.format_exc())
            )
            return messages.Raised(type(error).__name__, message, trace)
        finally:
            if os.getpid() != self._pid:  # The tool forked, and the copy came back here too.
                os._exit(0)


def main(main_fd: int, side_fd: int) -> None:
    worker = _Worker(Channel(main_fd, side_fd))
    # The group's SIGTERM is for the tool's children. Unlike SIG_IGN, a handler is not inherited.
    signal.signal(signal.SIGTERM, lambda number, frame: None)
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    threading.Thread(target=worker.listen_for_stop, daemon=True).start()
    try:
        worker.serve()
    except ConnectionError:  # The server is gone.
        return

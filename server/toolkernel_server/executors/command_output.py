"""Makes a result of what a command wrote.

For a large output this runs in a worker process of its own. The server passes on what it reads from
the command's pipes, so the output is never whole in the server, and never on disk unscrubbed.
"""

from contextlib import suppress

import msgspec

from toolkernel import Artifacts, ErrorKind, ToolResult
from toolkernel._shared import exact_json
from toolkernel._shared.artifacts import take_files
from toolkernel_server.executors import undecodable
from toolkernel_server.executors.python import messages
from toolkernel_server.executors.python.channel import Channel


def result_of(
    exited: messages.Exited, stdout: bytearray, stderr: bytearray, artifacts: Artifacts
) -> ToolResult:
    """Build a command's result. This empties the buffers, to hold one copy fewer in memory."""
    out, err = _take(stdout, "stdout", artifacts), _take(stderr, "stderr", artifacts)
    output = {"exit_code": exited.code, "stdout": out.text, "stderr": err.text}
    if notice := f"{out.notice} {err.notice}".strip():
        output = {"notice": notice} | output
    if exited.code != 0:
        return ToolResult.failure(f"The command {exited.description}.", output=output)
    if not exited.writes_json:
        return ToolResult.success(output)
    cause = "it is not UTF-8"
    if not out.notice:
        try:
            return ToolResult.success(exact_json.decode(out.text))
        except (msgspec.DecodeError, RecursionError) as error:
            cause = str(error)
    message = f"The command's output is not JSON: {cause}."
    return ToolResult.failure(message, kind=ErrorKind.OUTPUT_ERROR, output=output)


def _take(buffer: bytearray, name: str, artifacts: Artifacts) -> undecodable.Decoded:
    decoded = undecodable.decode(buffer, name, artifacts)
    buffer.clear()
    return decoded


def main(main_fd: int, side_fd: int) -> None:
    channel, stdout, stderr = Channel(main_fd, side_fd), bytearray(), bytearray()
    with suppress(ConnectionError):  # The server is gone.
        limits = messages.decode_load(channel.receive()).limits
        channel.send(messages.Ready())
        while isinstance(message := messages.decode_output(channel.receive()), messages.Written):
            stdout += message.stdout
            stderr += message.stderr
        artifacts = Artifacts(limits.max_output_bytes, message.idempotency_key)
        result = result_of(message, stdout, stderr, artifacts)
        channel.send(channel.pack(result, take_files(artifacts), message, limits))
        channel.wait_for_stop()  # The server would take an early exit for a crash.

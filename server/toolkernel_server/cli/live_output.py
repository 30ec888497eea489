"""Shows what a tool writes while it runs."""

import codecs
import sys
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from toolkernel import KernelError, OutputPiece, OutputStream, Refusal, RefusedError, ToolCall
from toolkernel._shared.text import inert
from toolkernel_server.cli import options, terminal
from toolkernel_server.cli.connection import connected
from toolkernel_server.cli.exits import Exit
from toolkernel_server.cli.show_command import find_call

if TYPE_CHECKING:
    from toolkernel import Client

_LOOK_AGAIN_AFTER = 0.02


@connected
def output(
    client: "Client",
    id: options.CallIdArgument,
    session: options.AnySession = None,
    turn: options.AnyTurn = None,
    attempt: Annotated[
        int | None, typer.Option(min=1, max=options.MAX_INT32, help="The latest by default.")
    ] = None,
    follow: Annotated[bool, typer.Option("--follow", help="Go on until the call ends.")] = False,
) -> None:
    """Print what a call's tool has written to its standard output and error."""
    call = find_call(client, id, session, turn)
    pieces = client.stream_output(
        id, session_id=call.session_id, turn=call.turn, attempt=attempt or 0, follow=follow
    )
    if not _show(pieces, is_all_for_stderr=False):
        terminal.complain(
            "the output is withheld from this credential, at least until the call ends"
        )
        raise typer.Exit(Exit.FAILURE)


@contextmanager
def showing_output(client: "Client", call: ToolCall) -> Iterator[None]:
    """Copy the output of a call that the block makes to standard error."""
    is_answered = threading.Event()

    def follow() -> None:
        while True:
            is_last_try = is_answered.is_set()
            try:
                pieces = client.stream_output(call.id, session_id=call.session_id, turn=call.turn)
                _show(pieces, is_all_for_stderr=True)
            except KernelError as error:  # The call's own request reports what matters.
                is_unrecorded = isinstance(error, RefusedError) and error.code is Refusal.NOT_FOUND
                if is_unrecorded and not is_last_try:
                    is_answered.wait(_LOOK_AGAIN_AFTER)
                    continue
            return

    (follower := threading.Thread(target=follow, daemon=True)).start()
    yield
    is_answered.set()
    follower.join()


def _show(pieces: Iterable[OutputPiece], *, is_all_for_stderr: bool) -> bool:
    """Return False if some of it was withheld. A pipe or a file gets the exact bytes."""
    decoders: dict[OutputStream, codecs.IncrementalDecoder] = defaultdict(
        lambda: codecs.getincrementaldecoder("utf-8")("replace")
    )
    is_whole = ends_its_line = True
    for piece in pieces:
        is_whole &= not piece.withheld
        file = (
            sys.stderr if is_all_for_stderr or piece.stream is OutputStream.STDERR else sys.stdout
        )
        if piece.truncated:
            print("\n[the rest was past max_output_bytes, and was dropped]", file=sys.stderr)
        elif is_all_for_stderr or file.isatty():
            text = decoders[piece.stream].decode(piece.data).replace("\r\n", "\n")
            print(inert(text), end="", file=file, flush=True)
            ends_its_line = text.endswith("\n") if text else ends_its_line
        else:
            file.buffer.write(piece.data)
            file.buffer.flush()
    if not ends_its_line:
        print(file=sys.stderr)
    return is_whole

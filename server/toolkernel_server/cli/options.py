"""The options that commands share, and the connection that they describe."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from toolkernel import UnavailableError

if TYPE_CHECKING:
    from toolkernel import Client

_T = TypeVar("_T", str, str | None)

MAX_INT32 = 2**31 - 1


def utf8(value: _T) -> _T:
    """A shell can pass bytes that are not text, which no request can hold."""
    try:
        (value or "").encode()
    except UnicodeEncodeError:
        raise typer.BadParameter("it is not UTF-8 text") from None
    return value


def text_option(*names: str, help: str, metavar: str = "TEXT") -> object:
    return typer.Option(*names, help=help, metavar=metavar, callback=utf8, show_default=False)


Target = Annotated[
    str,
    typer.Option(
        envvar="TOOLKERNEL_TARGET", metavar="ADDRESS", help="HOST:PORT or unix:PATH.", callback=utf8
    ),
]
DEFAULT_TARGET = "127.0.0.1:50051"
Json = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]
Session = Annotated[str, text_option("--session", help="The session's id.")]
CallId = Annotated[str, text_option("--id", help="The call's id.")]
ToolName = Annotated[str, text_option("--tool", help="Only this tool's calls.")]


@contextmanager
def connect(target: str) -> Iterator["Client"]:
    """An absent server fails at once. One that goes away later is waited for."""
    import grpc

    from toolkernel import Client

    with Client(target) as client:
        check_health: grpc.UnaryUnaryMultiCallable[bytes, bytes]
        check_health = client._channel.unary_unary("/grpc.health.v1.Health/Check")
        try:
            check_health(b"", timeout=5)
        except grpc.RpcError as error:
            cause = (error.details() or "").rpartition(": ")[2]
            raise UnavailableError(f"no server answers at {target}: {cause}") from None
        yield client

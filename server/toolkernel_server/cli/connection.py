"""Gives a command a client, and the options that describe its connection."""

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from toolkernel import Tls, UnavailableError
from toolkernel_server.cli.options import utf8
from toolkernel_server.errors import ConfigError

if TYPE_CHECKING:
    from toolkernel._shared.endpoint import Endpoint

_HEALTH_TIMEOUT = 5.0


def _option(name: str, help: str, metavar: str, **more: Any) -> Any:
    variable = f"TOOLKERNEL_{name.upper().replace('-', '_')}"
    return typer.Option(f"--{name}", envvar=variable, help=help, metavar=metavar, **more)


class Connection(NamedTuple):
    target: str
    token: str | None
    tls: Tls | bool
    scope: str

    def reach(self) -> "Endpoint":
        """Fail at once if no server answers. A client waits for a server that goes away later."""
        from toolkernel._shared.endpoint import Endpoint

        try:
            endpoint = Endpoint(*self)
            endpoint.metadata()  # This rejects a malformed token before anything is sent.
        except (OSError, ValueError) as error:
            raise ConfigError(str(error)) from None
        _require_server(endpoint)
        return endpoint


def _connection(
    target: Annotated[
        str, _option("target", "HOST:PORT or unix:PATH.", "ADDRESS", callback=utf8)
    ] = "127.0.0.1:50051",
    token: Annotated[str | None, _option("token", "A bearer token or a JWT.", "TOKEN")] = None,
    tls: Annotated[bool, _option("tls", "Use TLS, as any of the files also does.", "")] = False,
    ca_file: Annotated[Path | None, _option("ca-file", "The authority to trust.", "PEM")] = None,
    cert_file: Annotated[Path | None, _option("cert-file", "A client certificate.", "PEM")] = None,
    key_file: Annotated[Path | None, _option("key-file", "Its key.", "PEM")] = None,
    scope: Annotated[
        str,
        _option("scope", "The tenant, for a credential with all_scopes.", "NAME", callback=utf8),
    ] = "",
) -> Connection:
    files = Tls(ca_file=ca_file, cert_file=cert_file, key_file=key_file)
    return Connection(target, token, tls if files == Tls() else files, scope)


def _require_server(endpoint: "Endpoint") -> None:
    """Raise UnavailableError unless a server answers a health check, with any status."""
    import grpc
    from grpc_health.v1 import health_pb2, health_pb2_grpc

    with endpoint.open(grpc) as channel:
        health: Any = health_pb2_grpc.HealthStub(channel)
        try:
            health.Check(health_pb2.HealthCheckRequest(), timeout=_HEALTH_TIMEOUT)
        except grpc.RpcError as error:
            cause = (error.details() or "").rpartition("last error: ")[2]
            if "closed" in cause or "reset" in cause:  # Something listens, and hangs up.
                cause += "; it may need --tls, or --cert-file and --key-file"
            raise UnavailableError(f"no server answers at {endpoint.target}: {cause}") from None


def connected(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's first parameter, a client, with the options that describe it."""

    @wraps(command)
    def run(connection: Connection, **arguments: Any) -> None:
        from toolkernel import Client

        connection.reach()
        target, token, tls, scope = connection
        with Client(target, token=token, tls=tls, scope=scope) as client:
            command(client, **arguments)

    return with_connection(run)


def with_connection(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's first parameter, a Connection, with the options that describe it."""
    shared = inspect.signature(_connection).parameters
    own = list(inspect.signature(command).parameters.values())[1:]

    def run(**arguments: Any) -> None:
        command(_connection(**{name: arguments.pop(name) for name in shared}), **arguments)

    parameters = [*own, *shared.values()]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    run.__name__, run.__doc__ = command.__name__, command.__doc__
    return run

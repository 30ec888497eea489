"""The blocking client."""

from collections.abc import Generator, Sequence
from typing import Any, Self

from toolkernel._client import dialects, requests
from toolkernel._client.call_rpcs import Operations
from toolkernel._client.dialects import Dialect
from toolkernel._client.plans import Plans
from toolkernel._client.requester import Requester
from toolkernel._shared.endpoint import Endpoint, Token
from toolkernel._shared.events import Event, EventKind
from toolkernel._shared.live_output import OutputPiece
from toolkernel._shared.rpc.drivers import (
    BlockingDriver,
    blocking_method,
    iterate_blocking,
    run_blocking,
)
from toolkernel._shared.rpc.transports import BlockingTransport
from toolkernel._shared.tls import Tls


class Client:
    """A connection to a server, which threads can share.

    `target` is "HOST:PORT" or "unix:PATH"; the default is $TOOLKERNEL_TARGET, or 127.0.0.1:50051.
    `token` is a bearer token or a JWT, or a function that gives the current one; the default is
    $TOOLKERNEL_TOKEN. While the server is away or overloaded, each request is sent again for up to
    `reconnect_timeout` seconds, which never runs a tool twice. A credential with `all_scopes` picks
    its tenant with `scope`.
    """

    def __init__(
        self,
        target: str | None = None,
        *,
        token: Token | None = None,
        tls: Tls | bool = False,
        reconnect_timeout: float = 30.0,
        scope: str = "",
    ) -> None:
        self._transport = BlockingTransport(Endpoint(target, token, tls, scope))
        self._requester = Requester(BlockingDriver(self._transport), reconnect_timeout)
        self._operations = Operations(self._requester)
        self.plans = Plans(self._requester)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connection. Calls that are under way go on at the server."""
        self._transport.close()

    execute = blocking_method(Operations.execute)
    submit = blocking_method(Operations.submit)
    execute_batch = blocking_method(Operations.execute_batch)
    submit_batch = blocking_method(Operations.submit_batch)
    preview = blocking_method(Operations.preview)
    cancel = blocking_method(Operations.cancel)
    decide = blocking_method(Operations.decide)
    get_call = blocking_method(Operations.get_call)
    list_calls = blocking_method(Operations.list_calls)
    list_turns = blocking_method(Operations.list_turns)
    get_overview = blocking_method(Operations.get_overview)
    list_tools = blocking_method(Operations.list_tools)
    answer = blocking_method(Operations.answer)
    record_model_view = blocking_method(Operations.record_model_view)
    list_model_views = blocking_method(Operations.list_model_views)
    read_artifact = blocking_method(Operations.read_artifact)
    resolve = blocking_method(Operations.resolve)
    disable_tool = blocking_method(Operations.disable_tool)
    enable_tool = blocking_method(Operations.enable_tool)
    get_tool = blocking_method(Operations.get_tool)
    delete_session = blocking_method(Operations.delete_session)
    list_scopes = blocking_method(Operations.list_scopes)
    reload = blocking_method(Operations.reload)

    def tool_definitions(self, dialect: Dialect) -> list[Any]:
        """Return the tools in the form of a model provider's `tools` parameter."""
        # This goes through `self`, so that a subclass which filters `list_tools` is obeyed.
        return dialects.tool_definitions(dialect, self.list_tools())

    def watch(
        self,
        *,
        after_sequence: int | None = None,
        session_id: str = "",
        call_id: str = "",
        tool_name: str = "",
        kinds: Sequence[EventKind] = (),
        stop_at_end: bool = False,
    ) -> Generator[Event, None, None]:
        """Events in order, each once, across reconnects and restarts.

        It starts after `after_sequence` (0 is all that is kept), or else at the moment of this
        call. With `stop_at_end` it ends where the log ends.
        """
        request = requests.watch(after_sequence, session_id, call_id, tool_name, kinds, stop_at_end)
        run_blocking(self._requester.pin_start(request))
        responses = iterate_blocking(self._requester.stream("WatchEvents", request))
        return (event for response in responses for event in requests.read_events(response))

    def stream_output(
        self,
        id: str,
        *,
        session_id: str = "",
        turn: int = 0,
        attempt: int = 0,
        offset: int = 0,
        follow: bool = True,
    ) -> Generator[OutputPiece, None, None]:
        """Yield what a call's tool writes, in order and each byte once, across reconnects.

        It starts at `offset` in the given attempt, or the latest. A negative offset counts from the
        end. With `follow` it goes on, through any later attempts, until the call has ended.
        """
        request = requests.read_output(id, session_id, turn, attempt, offset, follow)
        responses = iterate_blocking(self._requester.stream("ReadOutput", request))
        return (piece for response in responses for piece in requests.read_pieces(response))

"""The interface through which the asyncio client reaches a kernel."""

from collections.abc import AsyncIterator, Awaitable
from typing import Any, Protocol

SCOPE_HEADER = "toolkernel-scope"
"""Its value is percent-encoded, because a header holds only ASCII and a scope need not."""


class Responses(Protocol):
    """The messages of a streaming response. Whoever opens it must close it."""

    def __aiter__(self) -> AsyncIterator[Any]: ...

    def __anext__(self) -> Awaitable[Any]: ...

    def aclose(self) -> Awaitable[None]: ...


class Transport(Protocol):
    """Carries one try of a request, over gRPC or to an embedded kernel. Raises KernelError."""

    is_gone: bool
    """No kernel will ever answer through it again, so a failed request is not sent again."""

    async def unary(self, method: str, request: Any) -> Any: ...

    def stream(self, method: str, request: Any) -> Responses: ...

    async def close(self) -> None: ...

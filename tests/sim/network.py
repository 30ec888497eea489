"""The client's way to a server: requests take time, and fail when their server goes."""

import asyncio
from contextlib import aclosing
from copy import deepcopy
from traceback import format_exception

from tests.sim.loop import current_process
from toolkernel import KernelError, UnavailableError
from toolkernel_server.transports.in_process import InProcessTransport

_END = object()


class Link:
    """It implements the client's `Transport`. `pick` returns the replica for each try."""

    is_gone = False

    def __init__(self, sim, tenant, pick):
        self._sim = sim
        self._tenant = tenant
        self._pick = pick

    async def unary(self, method, request):
        [response] = [each async for each in self._exchange(method, request, is_unary=True)]
        return response

    def stream(self, method, request):
        return self._exchange(method, request, is_unary=False)

    async def close(self):
        pass

    async def _exchange(self, method, request, *, is_unary):
        request = deepcopy(request)
        await asyncio.sleep(self._sim.luck.network_delay())
        if not ((server := self._pick().server) and server.api):
            raise UnavailableError("the server is down")
        messages = asyncio.Queue()
        server.connections.append(messages)
        transport = InProcessTransport(server.api, {"authorization": f"Bearer {self._tenant}"})
        serving = server.spawn(self._serve(transport, method, request, is_unary, messages))
        try:
            while (message := await messages.get()) is not _END:
                if isinstance(message, Exception):
                    raise message
                yield message
        finally:
            server.connections.remove(messages)
            server.call_later(0, serving.cancel)

    async def _serve(self, transport, method, request, is_unary, messages):
        self._note_arrival(current_process(), method, request)
        try:
            if is_unary:
                messages.put_nowait(await transport.unary(method, request))
                if method == "Execute":
                    self._sim.history.replies.add(f"{self._tenant}:{request.call.id}")
            else:
                async with aclosing(transport.stream(method, request)) as responses:
                    async for response in responses:
                        messages.put_nowait(response)
            messages.put_nowait(_END)
        except KernelError as error:
            messages.put_nowait(error)
        except Exception as error:
            self._sim.history.errors.append(f"{method} raised {''.join(format_exception(error))}")
            messages.put_nowait(KernelError("the server answered INTERNAL"))

    def _note_arrival(self, server, method, request):
        calls = [request.call] if method == "Execute" else ()
        marks = [
            f"{self._tenant}:{call.id}"
            for call in (request.calls if method == "ExecuteBatch" else calls)
        ]
        for mark in marks:
            self._sim.history.arrivals[mark].append(self._sim.now())
        self._sim.trace.add(server.name, " ".join(["gets", method, *marks]))
        if marks:
            server.replica.notice("arrival")

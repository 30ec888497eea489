"""A program that carries connections between sockets, and can cut them as a network can.

Its arguments are pairs: a Unix socket to listen on, and the socket or loopback port to connect to.
It takes commands on stdin, and prints each when it is done. After `cut`, nothing gets through and
nobody is told. After `mend`, what was held back arrives late. After `reset`, it is lost with its
connection.
"""

import asyncio
import sys
from contextlib import closing, suppress
from functools import partial

import uvloop

_CHUNK = 2**18


class _Relay:
    def __init__(self) -> None:
        self._is_whole = asyncio.Event()
        self._is_whole.set()
        self._connections: set[asyncio.WriteTransport] = set()

    async def run(self, addresses: list[str]) -> None:
        servers = []
        for source, target in zip(addresses[::2], addresses[1::2], strict=True):
            carry = partial(self._carry, target)
            servers.append(await asyncio.start_unix_server(carry, source))
        while command := (await asyncio.to_thread(sys.stdin.readline)).strip():
            for connection in list(self._connections) if command == "reset" else ():
                connection.abort()
            (self._is_whole.clear if command == "cut" else self._is_whole.set)()
            print(command, flush=True)

    async def _carry(
        self, target: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._connections.add(writer.transport)
        with suppress(OSError), closing(writer):
            await self._is_whole.wait()
            far_reader, far_writer = await (
                asyncio.open_connection("127.0.0.1", int(target))
                if target.isdigit()
                else asyncio.open_unix_connection(target)
            )
            self._connections.add(far_writer.transport)
            await asyncio.gather(self._copy(reader, far_writer), self._copy(far_reader, writer))
            self._connections.discard(far_writer.transport)
        self._connections.discard(writer.transport)

    async def _copy(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError), closing(writer):
            while not writer.is_closing():
                data = b""
                with suppress(OSError):
                    data = await reader.read(_CHUNK)
                await self._is_whole.wait()
                if not data or writer.is_closing():
                    return
                writer.write(data)
                await writer.drain()


if __name__ == "__main__":
    uvloop.run(_Relay().run(sys.argv[1:]))

"""The small process that passes each of the server's requests to a supervisor.

A process must confine itself between fork and exec. The server cannot fork safely, and a new Python
for each call would take too long. So this process, which has no threads, forks the supervisors. It
keeps a few for later requests, because a fresh fork spends milliseconds in page faults.

This module and those that it imports use only the standard library.
"""

import os
import selectors
import signal
import socket
from contextlib import suppress

from toolkernel_server.processes.sandbox import supervisor
from toolkernel_server.processes.sandbox.request import MAX_DESCRIPTORS

_MAX_IDLE = 4


def main(temporary_directory: str) -> None:
    # A signal to the whole service must not end these processes before the server.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGCHLD):
        signal.signal(number, signal.SIG_IGN)
    # The lowest descriptors stay open, so that renumbering a program's own overwrites none in use.
    nothing = os.open(os.devnull, os.O_RDWR)
    taken = [os.dup(nothing) for _ in range(MAX_DESCRIPTORS)]
    server = socket.socket(fileno=os.dup(0))
    os.dup2(taken[0], 0)
    _Dispatcher(server, temporary_directory).run()


class _Dispatcher:
    def __init__(self, server: socket.socket, temporary_directory: str) -> None:
        self._server = server
        self._temporary_directory = temporary_directory
        self._idle: list[socket.socket] = []
        self._busy: dict[int, socket.socket] = {}
        self._selector = selectors.PollSelector()
        self._selector.register(server, selectors.EVENT_READ)

    def run(self) -> None:
        while True:
            ready = {key.fd for key, _ in self._selector.select()}
            for number in ready & self._busy.keys():
                self._take_back(self._busy.pop(number))
            if self._server.fileno() in ready:
                if not (descriptors := socket.recv_fds(self._server, 1, MAX_DESCRIPTORS + 1)[1]):
                    return
                with suppress(OSError):  # The server then sees the request's socket close.
                    self._pass_on(descriptors)
                for descriptor in descriptors:
                    os.close(descriptor)

    def _take_back(self, link: socket.socket) -> None:
        """A supervisor sends a byte when it is free again. It exits when its link is closed."""
        self._selector.unregister(link)
        with suppress(OSError):
            if link.recv(1) and len(self._idle) < _MAX_IDLE:
                return self._idle.append(link)
        return link.close()

    def _pass_on(self, descriptors: list[int]) -> None:
        while self._idle:
            with suppress(OSError):  # It has died.
                return self._send(self._idle.pop(), descriptors)
        return self._send(self._fork(descriptors), descriptors)

    def _send(self, link: socket.socket, descriptors: list[int]) -> None:
        socket.send_fds(link, [b"\0"], descriptors)
        self._busy[link.fileno()] = link
        self._selector.register(link, selectors.EVENT_READ)

    def _fork(self, descriptors: list[int]) -> socket.socket:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            if os.fork():
                return ours
            try:
                for each in (ours, self._server, *self._busy.values()):
                    each.close()
                for descriptor in descriptors:
                    os.close(descriptor)
                supervisor.serve(theirs, self._temporary_directory)
            finally:
                os._exit(0)

"""A loopback proxy between a browser and the server, which can hold answers back or go down."""

import threading
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Network(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, server):
        super().__init__(("127.0.0.1", 0), _Forwarder)
        self.upstream = server
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.is_down = False
        self.holds = {}
        self.files = {}
        """It serves these itself, by path, as scripts. A browser recognises an image anyway."""
        threading.Thread(target=self.serve_forever, args=[0.02]).start()

    def __exit__(self, *exc_info):
        self.shutdown()
        self.server_close()

    @contextmanager
    def holding(self, start):
        """Hold the answers to requests that start so, as in `POST /decide`, until the block ends.

        The server carries such a request out at once.
        """
        self.holds[start] = released = threading.Event()
        try:
            yield
        finally:
            del self.holds[start]
            released.set()


class _Forwarder(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        if self.server.is_down:
            return
        if file := self.server.files.get(self.path):
            head = "200 OK\r\ncontent-type: text/javascript\r\ncache-control: max-age=600"
            self.wfile.write(f"HTTP/1.0 {head}\r\n\r\n".encode() + file)
            return
        upstream = HTTPConnection(self.server.upstream.http_address)
        with closing(upstream), suppress(OSError, HTTPException):
            upstream.request(self.command, self.path, body, dict(self.headers))
            answer = upstream.getresponse()
            content = answer.read()
            for start, released in self.server.holds.copy().items():
                if self.requestline.startswith(start):
                    released.wait()
            self.send_response_only(answer.status)
            for name, value in answer.getheaders():
                if name not in ("transfer-encoding", "connection"):
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content)

    def do_POST(self):
        self.do_GET()

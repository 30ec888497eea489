"""An HTTP server that records its requests, and answers as their paths say."""

import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


class Recorder(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle_any(self):
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.requests.append((self.command, self.path, self.headers, self.body))
        self.server.peers.add(self.client_address)
        self.respond()

    def respond(self):
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        if url.path in ("/block", "/drop"):
            self.close_connection = True
            if url.path == "/block":
                self.rfile.read(1)  # Until the caller hangs up.
            return
        body = query.pop("body", "").encode() * int(query.pop("times", 1))
        body = gzip.compress(body) if query.get("content-encoding") == "gzip" else body
        body = body[: -int(query.pop("cut", 0)) or None]
        if url.path == "/double":
            body, query = (
                b"%d" % (2 * json.loads(self.body)["n"]),
                {"content-type": "application/json"},
            )
        self.send(int(query.pop("status", 200)), query, body)

    def send(self, status, headers, body):
        self.send_response(status)
        for name, value in {**headers, "content-length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = handle_any

    def log_message(self, *arguments):
        pass


class Endpoint(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, handler=Recorder):
        super().__init__(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.peers = [], set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        self.shutdown()
        self.server_close()

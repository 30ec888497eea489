"""The endpoint of the servers' webhook."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def receiver(sequences: list[int]) -> Iterator[str]:
    """Give the URL of a server that appends the sequence of each event that it is posted."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            size = int(self.headers["content-length"])
            if len(body := self.rfile.read(size)) == size:  # The sender may have been killed.
                sequences.append(int(json.loads(body)["data"]["sequence"]))
                self.send_response_only(204)
                self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()

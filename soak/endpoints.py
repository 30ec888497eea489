"""The HTTP endpoints that the servers call: their webhook, and a tool that charges."""

import json
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


@contextmanager
def serving(sequences: list[int], charges: Path) -> Iterator[str]:
    """Give the URL of a server, which appends the sequence of each event that it is posted."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            with suppress(ConnectionError):  # The sender may have been killed.
                size = int(self.headers.get("content-length", 1))
                if len(body := self.rfile.read(size)) == size:
                    self._answer(json.loads(body))

        def _answer(self, request: dict[str, dict[str, str]]) -> None:
            if self.path == "/charge":
                (charges / f"{request['mark']} {uuid.uuid4()}").touch()
            else:
                sequences.append(int(request["data"]["sequence"]))
            self.send_response_only(200)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(request.get("mark")).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()

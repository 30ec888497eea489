"""`toolkernel/http` in Chromium, on a page of another origin than the kernel's."""

import json
import os
import signal
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import Queue

from tests.interop.typescript import projects
from tests.support.calls import Session, eventually
from tests.support.servers import token

# These keep the browser from reaching any host but the test's own.
CHROMIUM = [
    "chromium",
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-sync",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-breakpad",
]
CHROMIUM += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
CHROMIUM += ["--no-sandbox"] * (os.geteuid() == 0)


@contextmanager
def site(pages, reports):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            media_type, text = pages.get(self.path, ("text/plain", ""))
            self.send_response(200)
            self.send_header("content-type", media_type)
            self.end_headers()
            self.wfile.write(text.encode())

        def do_POST(self):
            reports.put(self.rfile.read(int(self.headers["content-length"])).decode())
            self.do_GET()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def browser(url, profile):
    command = [*CHROMIUM, f"--user-data-dir={profile}", "--remote-debugging-port=0", url]
    with subprocess.Popen(command, start_new_session=True) as process:
        try:
            yield
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def bundle(directory):
    """For the platform "browser", esbuild fails on any import of Node's modules."""
    projects.install(directory, "esbuild@0.25.12")
    projects.copy_programs(directory, "page.ts")
    projects.compile_all(directory, types=())
    options = ["--bundle", "--platform=browser", "--format=esm"]
    command = ["node_modules/.bin/esbuild", "page.js", *options]
    return subprocess.check_output(command, cwd=directory, text=True)


def test_a_page_calls_cancels_and_watches_through_a_crash(start_server, ledger, tmp_path):
    reports = Queue()
    pages = {
        "/": ("text/html", '<script type="module" src="page.js"></script>'),
        "/page.js": ("text/javascript", bundle(tmp_path)),
    }
    with site(pages, reports) as origin:
        config = token("page", roles=["execute", "watch"])
        server = start_server(config, http=True, http_origins=[origin])
        session = Session(server.client(token="page"), "browser")
        settings = {
            "url": server.url,
            "token": "page",
            "sessionId": session.id,
            "held": ledger.held,
        }
        pages["/settings"] = ("application/json", json.dumps(settings))

        with browser(origin, tmp_path / "profile"):
            assert reports.get(timeout=60) == f"bigint {2**53 + 1}"
            assert reports.get(timeout=60) == "NOT_FOUND"
            assert reports.get(timeout=60) == "enough"
            assert session.result("aborted").is_cancelled
            eventually(lambda: len(ledger.lines) == 2)
            server.crash_and_restart()
            assert reports.get(timeout=60) == "UNKNOWN"
            assert reports.get(timeout=60) == "add,charge,charge,echo"
    assert ledger.lines == ["a", "b"]

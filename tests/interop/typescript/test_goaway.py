"""A server that says GOAWAY on an idle connection must not end the client's process."""

import subprocess

import pytest

from tests.interop.typescript import projects

# The server refuses each request. The step runs after the GOAWAY, and before its socket has closed.
PROGRAM = """
import { once } from "node:events";
import http2 from "node:http2";
import { syncBuiltinESMExports } from "node:module";

let near, far;
const { connect } = http2;
http2.connect = (...options) => (near = connect(...options));
syncBuiltinESMExports();
const { createClient } = await import("toolkernel");

const server = http2.createServer().listen(0, "127.0.0.1");
server.on("stream", (stream) => {
  far = stream.session;
  stream.resume();
  stream.respond({ "content-type": "application/grpc", "grpc-status": "5" }, { endStream: true });
});
await once(server, "listening");
const kernel = createClient({ target: `127.0.0.1:${server.address().port}` });
const ask = () => kernel.getCall({ id: "c" }).catch((error) => console.log(error.code));
await ask();
await new Promise((resolve) => near.ping(resolve));

const closed = new Promise((resolve) => near.on("close", resolve));
far.goaway();
await once(near, "goaway");
await { close: () => kernel.close(), ask }[process.argv[2]]();
await closed;
process.exit(0);
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    projects.install(directory := tmp_path_factory.mktemp("goaway"))
    (directory / "program.js").write_text(PROGRAM)
    return directory


@pytest.mark.parametrize(("step", "answers"), [("close", 1), ("ask", 2)])
def test_the_client_may_be_used_while_the_connection_closes(project, step, answers):
    command = ["node", "program.js", step]
    output = subprocess.check_output(command, cwd=project, text=True, timeout=60)
    assert output.split() == ["NOT_FOUND"] * answers

"""The reference MCP servers from npm and a Python SDK server, behind one kernel."""

import sys
from contextlib import contextmanager
from pathlib import Path

import psutil

from tests.support.calls import Session, eventually
from tests.support.pages import DOCS, blocks
from tests.support.servers import Program, executor
from toolkernel import ToolProgress

BIN = Path(__file__).with_name("node_modules") / ".bin"
SDK_SERVER = Path(__file__).parents[1] / "support/mcp_sdk_server.py"
LOCAL_TOOLS = ["echo", "get-sum", "get-tiny-image", "get-structured-content", "trigger-long-*"]


def test_the_docs_filesystem_example_can_only_read_its_own_folder(start_server, tmp_path):
    (tmp_path / "documents").mkdir()
    (note := tmp_path / "documents/note.txt").write_text("hello")
    program = '"npx", "@modelcontextprotocol/server-filesystem"'
    config = blocks(DOCS / "executors.md", "toml")[0]
    config = config.replace(program, f'"{BIN / "mcp-server-filesystem"}"')
    client = start_server(config, directory=tmp_path, test_tools=False).client()
    assert client.execute("fs.read_text_file", {"path": str(note)}).content == "hello"
    own_config = {"path": str(tmp_path / "toolkernel.toml")}
    assert "Access denied" in client.execute("fs.read_text_file", own_config).content
    assert client.execute("fs.edit_file", own_config).error.kind == "unknown_tool"


def test_three_servers(start_server, tmp_path):
    with Program(sys.executable, SDK_SERVER, "http", 0) as python:
        config = executor("mcp", prefix="fs.", command=[BIN / "mcp-server-filesystem", tmp_path])
        config += executor(
            "mcp", prefix="all.", command=[BIN / "mcp-server-everything"], include=LOCAL_TOOLS
        )
        config += executor("mcp", prefix="py.", url=f"http://{python.address}/mcp")
        server = start_server(config, test_tools=False)
        session = Session(server.client(), "s")
        assert session.execute("py.double", {"n": 2**53 + 1}).output == {"twice": 2**54 + 2}

    file = {"path": str(tmp_path / "note.txt")}
    assert session.execute("fs.write_file", {**file, "content": "héllo"}).is_success
    assert session.execute("fs.read_text_file", file).content == "héllo"
    assert session.execute("fs.read_text_file", {"path": str(tmp_path / "absent")}).is_failure

    assert "is 5" in session.execute("all.get-sum", {"a": 2, "b": "3"}).content
    assert session.execute("all.get-tiny-image").media[0].data.startswith(b"\x89PNG")
    assert (
        "temperature"
        in session.execute("all.get-structured-content", {"location": "Chicago"}).output
    )
    slow = "all.trigger-long-running-operation"
    session.submit(slow, {"duration": 60, "steps": 600}, id="c", wait=False)
    assert isinstance(session.next("tool_progress", "c"), ToolProgress)
    session.cancel("c")
    assert session.result().is_cancelled
    assert session.execute("all.echo", {"message": "still here"}).content.endswith("still here")
    assert "WARNING" not in server.log


@contextmanager
def everything_over_http(port):
    """It takes no host to listen on, so Node's own default is changed for it."""
    loopback = Path(__file__).with_name("loopback.js")
    command = ["node", "--import", loopback, BIN / "mcp-server-everything", "streamableHttp"]
    with Program(*command, env={"PORT": str(port)}) as program:
        yield program


def test_a_2025_http_server_keeps_no_socket_of_ours_and_is_found_after_a_restart(start_server):
    with everything_over_http(0) as first:
        config = executor("mcp", url=f"http://{first.address}/mcp", include=LOCAL_TOOLS)
        server = start_server(config, test_tools=False)
        session, process = Session(server.client(), "s"), psutil.Process(server.process.pid)
        slow = session.call("trigger-long-running-operation", {"duration": 600, "steps": 1})
        assert all(r.is_timeout for r in session.client.execute_batch([slow] * 30, timeout=1))
        eventually(
            lambda: (
                session.execute("echo", {"message": "a"}) and len(process.net_connections()) < 10
            )
        )
    with everything_over_http(first.port):
        eventually(lambda: session.execute("echo", {"message": "a"}).is_success)

"""The reference MCP servers from npm and a Python SDK server, behind one kernel."""

import sys
from pathlib import Path

from tests.support.calls import Session
from tests.support.servers import Program, executor
from toolkernel import ToolProgress

BIN = Path(__file__).with_name("node_modules") / ".bin"
SDK_SERVER = Path(__file__).parents[1] / "support/mcp_sdk_server.py"
LOCAL_TOOLS = ["echo", "get-sum", "get-tiny-image", "get-structured-content", "trigger-long-*"]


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

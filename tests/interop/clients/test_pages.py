"""The programs of docs/go.md and docs/typescript.md, built outside the checkout."""

import os
import subprocess

from tests.interop.clients.driver_go import depend_on_the_client
from tests.interop.typescript import projects
from tests.support.pages import DOCS, blocks


def words_printed(command, directory, server):
    env = os.environ | {"TOOLKERNEL_TARGET": server.address}
    output = subprocess.check_output(command, cwd=directory, env=env, text=True)
    return [line.split()[-1].lower() for line in output.splitlines()]


def test_go(server, tmp_path):
    (tmp_path / "main.go").write_text(blocks(DOCS / "go.md", "go")[0])
    depend_on_the_client(tmp_path)
    printed = words_printed(["go", "run", "."], tmp_path, server)
    assert printed == ["5", "tool_started", "tool_completed"]


def test_typescript(server, tmp_path):
    projects.install(tmp_path)
    for number, code in enumerate(blocks(DOCS / "typescript.md", "ts")):
        (tmp_path / f"block{number}.ts").write_text(code)
    projects.compile_all(tmp_path)
    printed = words_printed(["node", "block0.js"], tmp_path, server)
    assert printed == ["5", "tool_started", "tool_completed"]

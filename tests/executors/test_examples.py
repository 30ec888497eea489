"""The example tools, and the demo."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from examples import tools
from tests.support.servers import ROOT, executor
from toolkernel import ExecutionContext, ToolError


@pytest.fixture
def context(tmp_path):
    (tmp_path / "secret.txt").write_text("needle")
    (workspace := tmp_path / "workspace").mkdir()
    (workspace / "a.txt").write_text("one\nneedle\nthree\n")
    (workspace / "link.txt").symlink_to("../secret.txt")
    with closing(sqlite3.connect(workspace / "d.db")) as database:
        database.executescript("CREATE TABLE t (n); INSERT INTO t VALUES (1), (2), (3)")
    return ExecutionContext(workspace=str(workspace))


def test_reading_listing_and_searching(context):
    assert tools.read_file("a.txt", context, first_line=2, max_lines=1) == "needle\n"
    assert tools.list_files(context, glob="*.txt") == ["a.txt"]
    assert tools.search_files("nee?dle", context) == ["a.txt:2: needle"]


@pytest.mark.parametrize("path", ["../secret.txt", "link.txt", "/etc/passwd"])
def test_no_path_leaves_the_workspace(context, path):
    with pytest.raises(ToolError, match="outside the workspace"):
        tools.read_file(path, context)


def test_a_query(context):
    answer = tools.query_sqlite("d.db", "SELECT n FROM t WHERE n > ?", context, [1], limit=1)
    assert answer == {"columns": ["n"], "rows": [[2]], "truncated": True}


@pytest.mark.parametrize("sql", ["DELETE FROM t", "ATTACH '{}' AS x", "VACUUM INTO '{}'"])
def test_a_query_can_only_read(context, tmp_path, sql):
    with pytest.raises(ToolError, match="authoriz"):
        tools.query_sqlite("d.db", sql.format(tmp_path / "out.db"), context)


@pytest.mark.slow
def test_only_a_refund_changes_anything_and_each_order_gets_one(start_server):
    config = executor("python", module=ROOT / "examples/tools.py") + executor("results")
    server = start_server(config, test_tools=False)
    client = server.client()
    assert [spec.name for spec in client.list_tools() if not spec.read_only] == ["refund_order"]
    for session_id in "ab":
        refund = client.execute("refund_order", {"order_id": 7, "amount": 5}, session_id=session_id)
        assert refund.is_success
    assert (server.directory / "refunds.log").read_text().count("\n") == 1


@pytest.mark.slow
def test_the_demo():
    shown = subprocess.check_output([sys.executable, ROOT / "examples/demo.py"], text=True)
    for sign in ("needs approval", "replayed: True; times run: 1", '"desk"', "tool_cancelled"):
        assert sign in shown
    assert "call_4 tool_reconciling" in shown and "call_4 tool_completed" in shown
    assert "  charges on the bank's statement: 1\n" in shown
    for sign in (
        "call_5 tool_timed_out",
        "This repeats the call 'call_5'",
        "call_7 tool_completed",
    ):
        assert sign in shown
    assert "gift card charges on the bank's statement: 1\n" in shown

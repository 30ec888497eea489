"""What a tool prints or logs has no secret in it, wherever the tool runs."""

import logging

import pytest

from tests.support.servers import executor
from toolkernel_server import embed

TALKING = """
import logging, sys
from toolkernel import ExecutionContext, tool

def talk(context: ExecutionContext):
    print("printed", context.secrets["key"], file=sys.stderr)
    try:
        raise ValueError(context.secrets["key"])
    except ValueError:
        logging.getLogger("shop").exception("logged %s", context.secrets["key"])

process, thread = tool(talk, name="process"), tool(talk, name="thread", isolation="thread")
"""


@pytest.mark.slow
def test_a_servers_log_has_no_secret_that_a_tool_prints(start_server, tmp_path):
    (module := tmp_path / "talking.py").write_text(TALKING)
    server = start_server(executor("python", module=str(module)))
    with server.client() as client:
        for tool in ("process", "thread"):
            assert client.execute(tool, secrets={"key": "hush-qzjx"}).is_success
    log = server.log
    assert (log.count("printed [redacted]"), log.count("logged [redacted]")) == (2, 2)
    assert "qzjx" not in log


async def test_an_embedding_programs_handlers_get_no_secret(tmp_path, caplog):
    (tmp_path / "talking_inside.py").write_text(TALKING)
    (config := tmp_path / "toolkernel.toml").write_text(
        executor("python", module="talking_inside.py")
        + executor("http", name="get", url="http://127.0.0.1:1/?api_key=config-qzjx")
    )
    async with embed(config) as kernel:
        assert (await kernel.execute("thread", secrets={"key": "hush-qzjx"})).is_success
        logging.getLogger("httpx2").warning("GET %s", "/?api_key=config-qzjx")
    for said in ("logged [redacted]", "ValueError: [redacted]", "api_key=[redacted]"):
        assert said in caplog.text
    assert "qzjx" not in caplog.text

import uuid
from pathlib import Path

import pytest

from tests.support.calls import Session
from tests.support.mcp_clients import ERAS
from tests.support.servers import Server, executor, rule, token

CONFIG = (
    token("agent", roles=["execute", "watch"])
    + token("boss", roles=["execute", "watch", "approve"])
    + token("blind", roles=["execute"])
    + token("narrow", roles=["execute"], allowed_tools=["add", "fs.*"])
    + token("reader", roles=["watch"])
    + token("rival", "rival", roles=["execute", "watch", "approve"])
    + token("third", "third", roles=["watch"])
    + rule('tool == "charge" && has(input.name)', "approve", reason="it costs money")
    + executor("python", module=Path(__file__).with_name("odd_tools.py"))
    + executor("command", name="loose", argv=["true"], input_schema={"properties": {"a": True}})
    + executor(
        "command",
        name="routed",
        argv=["echo", "{region}"],
        input_schema={
            "type": "object",
            "properties": {"region": {"type": "string", "x-mcp-header": "Region"}},
        },
    )
)


@pytest.fixture(scope="session")
def mcp_server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("mcp"), CONFIG, http=True, mcp_elicitation=True)
    yield server.start()
    server.close()
    assert "never retrieved" not in server.log and " ERROR " not in server.log, server.log


@pytest.fixture
def boss(mcp_server):
    """A session of the test's own, as an approver sees it over gRPC."""
    with mcp_server.client(token="boss") as client:
        yield Session(client, uuid.uuid4().hex)


@pytest.fixture(params=ERAS)
def era(request):
    return request.param

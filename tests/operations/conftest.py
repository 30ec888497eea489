import uuid
from pathlib import Path

import pytest

from tests.support.calls import Session
from tests.support.servers import Server, executor, token

TOOLS = executor("python", module=Path(__file__).with_name("tools.py"))
TOKENS = (
    token("agent", roles=["execute", "watch"])
    + token("oncall", roles=["operate"])
    + token("boss", roles=["approve"])
    + token("rival", "rival", roles=["execute", "watch", "operate"])
    + token("root", "spare", roles=["operate"], all_scopes=True)
)


@pytest.fixture(scope="session")
def config():
    return TOOLS + TOKENS


@pytest.fixture(scope="module")
def server(request, tmp_path_factory, config):
    """Each module has its own, with that module's RULES. Its tests may restart it."""
    rules = getattr(request.module, "RULES", "")
    server = Server(tmp_path_factory.mktemp("operations"), config + rules, drain_timeout=0)
    yield server.start()
    server.close()


@pytest.fixture
def session(server):
    with server.client(token="agent") as client:
        yield Session(client, uuid.uuid4().hex)


@pytest.fixture
def oncall(server):
    with server.client(token="oncall") as client:
        yield client

import uuid
from pathlib import Path

import pytest

from tests.support.browser import Browser
from tests.support.calls import Session
from tests.support.servers import Server, executor, rule, token

CONFIG = (
    token("agent")
    + token("boss", roles=["approve"])
    + token("admin", roles=["execute", "watch", "approve", "operate"])
    + token("root", "spare", roles=["approve", "operate"], all_scopes=True)
    + executor("python", module=str(Path(__file__).with_name("shaped_tools.py")))
    + rule(
        'tool == "order" || (tool == "echo" && has(input.ask))', "approve", reason="It costs money."
    )
)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("console"), CONFIG, http=True)
    yield server.start()
    server.close()


@pytest.fixture
def session(server):
    with server.client(token="agent") as client:
        yield (session := Session(client, uuid.uuid4().hex))
        session.cancel()


@pytest.fixture
def admin(server):
    return Browser(server, "admin", "Ann")

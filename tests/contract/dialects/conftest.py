import pytest

from tests.support.dialects import CONFIG
from tests.support.servers import Server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("dialects"), CONFIG)
    yield server.start()
    server.close()

import os

os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"  # Tests start processes while gRPC is at work.

import time
import uuid

import pytest
from hypothesis import settings

from benchmarks.postgres import Cluster
from tests.support.calls import Ledger, Session
from tests.support.servers import Server
from toolkernel_server.redaction import keyring

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--postgres", action="store_true", help="give every server PostgreSQL")


@pytest.fixture(scope="session")
def cluster():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture(scope="session", autouse=True)
def kind_of_store(request):
    if request.config.getoption("--postgres"):
        Server.cluster = request.getfixturevalue("cluster")


@pytest.fixture(autouse=True)
def forget_credentials():
    """A process keeps them out of its log for good, which would change what later tests read."""
    yield
    keyring._ever_configured.clear()
    keyring._latest_tokens.clear()
    keyring.keep_out_of_messages(())


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Shared by the tests that neither stop nor reconfigure it."""
    server = Server(tmp_path_factory.mktemp("shared"), env={"SERVER_SECRET": "hush"}, http=True)
    yield server.start()
    server.close()


@pytest.fixture(params=["grpc", "http"])
def each_transport(request, monkeypatch):
    """Run a test once for each way in which its clients can reach the server."""
    monkeypatch.setattr(Server, "over", request.param)


@pytest.fixture
def session(server):
    with server.client() as client:
        yield Session(client, uuid.uuid4().hex)


@pytest.fixture
def start_server(tmp_path_factory):
    started = []

    def start(config="", *, directory=None, arguments=(), **settings):
        started.append(Server(directory or tmp_path_factory.mktemp("own"), config, **settings))
        return started[-1].start(*arguments)

    yield start
    for server in started:
        server.close()


@pytest.fixture
def ledger(tmp_path):
    ledger = Ledger(tmp_path)
    yield ledger
    ledger.release()


@pytest.fixture
def skip_ahead(monkeypatch):
    """Move this process's monotonic clock on by some seconds, and the event loop's timers too."""

    def skip(seconds):
        earlier = time.monotonic
        monkeypatch.setattr(time, "monotonic", lambda: earlier() + seconds)

    return skip

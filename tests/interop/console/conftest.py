"""Each test runs in both browsers, and has a scope of its own on a shared server.

With `-n 2 --dist loadgroup`, each browser starts once, in its own worker.
"""

import pytest

from tests.interop.console import browsers
from tests.interop.console.network import Network
from tests.interop.console.tab import DESKTOP, Tab
from tests.support.calls import Session
from tests.support.servers import ROOT, Server, closed_port, executor, rule, token

ROLES = ["execute", "watch", "approve", "operate"]
SCOPES = [f"shop{number}" for number in range(100)]
ASK = rule(
    'tool == "order" || (tool == "charge" && has(input.name))', "approve", reason="It costs money."
)
CONFIG = (
    "".join(token(scope, scope, roles=ROLES) for scope in SCOPES)
    + token("root", "spare", roles=["approve", "operate"], all_scopes=True)
    + executor("python", module=str(ROOT / "tests/console/shaped_tools.py"))
    + ASK
)
BROWSERS = [pytest.param(b, marks=pytest.mark.xdist_group(b)) for b in ("chromium", "firefox")]
_unused_scopes = iter(SCOPES)


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    with closed_port() as port:
        far = executor("http", name="far", url=f"http://127.0.0.1:{port}/")
        server = Server(tmp_path_factory.mktemp("console"), CONFIG + far, http=True)
        yield server.start()
        server.close()


@pytest.fixture(scope="package", params=BROWSERS)
def shared_tab(request, tmp_path_factory):
    with getattr(browsers, request.param)(tmp_path_factory.mktemp(request.param)) as browser:
        yield Tab(browser)


@pytest.fixture
def scope():
    """This is also the name and the token of a credential with every role."""
    return next(_unused_scopes)


@pytest.fixture
def session(server, scope):
    with server.client(token=scope) as client:
        yield Session(client, "s")


@pytest.fixture
def network(server):
    """Its port is new, and so the browser has nothing stored for it."""
    with Network(server) as network:
        yield network


@pytest.fixture
def tab(shared_tab, network):
    """A test fails if a script throws, or the policy blocks anything."""
    shared_tab.resize(DESKTOP)
    yield shared_tab
    shared_tab.open(f"{network.url}/assets/icon.svg")  # Another site would need a new process.
    assert shared_tab.take_faults() == []


@pytest.fixture
def visit(tab, network, scope):
    """Open a page as Ann."""

    def visit(path="", token=scope):
        tab.set_cookie(f"toolkernel-{network.server_port}", f"{token}:Ann")
        tab.open(f"{network.url}/{path}")

    return visit

"""GetCaller and WatchTools, which tell a credential about itself and its tools."""

import signal
import sys

import grpc
import pytest

from tests.support.calls import Session
from tests.support.servers import ROOT, executor, token
from toolkernel.v1 import kernel_pb2 as pb

GROWING = [sys.executable, str(ROOT / "tests/support/mcp_sdk_server.py"), "stdio"]


def signed(name):
    return {"metadata": [("authorization", f"Bearer {name}")], "timeout": 60}


def test_without_credentials_the_caller_has_no_name_and_every_role(server):
    caller = server.stub().GetCaller(pb.GetCallerRequest())
    assert caller == pb.GetCallerResponse(
        scope="default", roles=["approve", "execute", "operate", "watch"]
    )


@pytest.mark.slow
def test_a_credential_hears_only_of_its_own_tools_until_the_server_closes(start_server):
    config = token("wide", roles=["watch", "execute"]) + executor("mcp", command=GROWING)
    config += token("narrow", "rival", roles=["approve"], allowed_tools=["about"])
    server = start_server(config, test_tools=False)
    stub = server.stub()
    caller = stub.GetCaller(pb.GetCallerRequest(), **signed("wide"))
    assert caller == pb.GetCallerResponse(scope="acme", name="wide", roles=["execute", "watch"])

    wide, narrow = (
        stub.WatchTools(pb.WatchToolsRequest(), **signed(n)) for n in ("wide", "narrow")
    )
    first, narrows = next(wide).digest, next(narrow).digest
    assert first != narrows
    Session(server.client(token="wide"), "s").execute("grow")
    assert next(each.digest for each in wide if each.digest != first)

    server.signal(signal.SIGTERM)
    with pytest.raises(grpc.RpcError, match="it is shutting down"):
        for heartbeat in narrow:
            assert heartbeat.digest == narrows
    assert server.wait() == 0
    assert (
        next(server.start().stub().WatchTools(pb.WatchToolsRequest(), **signed("wide"))).digest
        == first
    )

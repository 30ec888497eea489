"""The table of operations against proto/, and the checks that every transport passes through."""

import inspect
import re
from pathlib import Path

import pytest

from tests.support.calls import refusal
from tests.support.servers import token
from toolkernel.v1.kernel_pb2 import WatchEventsRequest
from toolkernel_server.api.dispatch import Api
from toolkernel_server.api.execute_service import ExecuteService
from toolkernel_server.api.kernel_service import KernelService
from toolkernel_server.api.operator_service import OperatorService
from toolkernel_server.api.plan_service import PlanService
from toolkernel_server.api.rpcs import OPERATIONS
from toolkernel_server.api.status import status_of
from toolkernel_server.assembly import open_kernel
from toolkernel_server.auth.authentication import Authenticator
from toolkernel_server.config.loading import read_config
from toolkernel_server.embedding import embed
from toolkernel_server.errors import StoreError

PROTO = Path(__file__).parents[2] / "proto"
SERVED_BY_TOOLS = {"ToolProviderService"}


def test_every_rpc_has_an_operation():
    text = "\n".join(file.read_text() for file in PROTO.rglob("*.proto"))
    rpcs = {
        (service, name)
        for service, body in re.findall(r"^service (\w+) \{(.*?)^\}", text, re.M | re.S)
        for name in re.findall(r"^\s*rpc (\w+)", body, re.M)
        if service not in SERVED_BY_TOOLS
    }
    assert rpcs == {(each.service.rpartition(".")[2], each.name) for each in OPERATIONS.values()}


def test_every_operation_has_a_role_and_a_method_of_its_shape():
    methods = {
        name: inspect.isasyncgenfunction(method)
        for service in (ExecuteService, KernelService, OperatorService, PlanService)
        for name, method in vars(service).items()
        if not name.startswith("_")
    }
    assert methods == {name: each.is_streaming for name, each in OPERATIONS.items()}
    assert all(each.roles for each in OPERATIONS.values())


@pytest.fixture
def config_file(tmp_path):
    tokens = token("agent", scope="acme") + token("boss", roles=["approve"])
    (file := tmp_path / "toolkernel.toml").write_text(f'[server]\nstore = "store.db"\n{tokens}')
    return file


@pytest.fixture
async def api(config_file):
    async with open_kernel(config := read_config(config_file)) as running:
        await running.start()
        yield Api(
            running.kernel,
            running.runs,
            running.views,
            Authenticator(config.settings, config.base_dir),
        )


async def test_credentials_and_roles_are_checked_with_no_transport(api):
    assert (await api.authorize("Execute", {"authorization": "bearer agent"})).scope == "acme"
    with refusal("PERMISSION_DENIED", "the role execute"):
        await api.authorize("Execute", {"authorization": "Bearer boss"})
    for headers in ({}, {"authorization": "Basic agent"}, {"authorization": "Bearer other"}):
        with refusal("UNAUTHENTICATED"):
            await api.authorize("ListTools", headers)


async def test_a_stream_gives_back_its_requests_memory_as_it_begins(api):
    authorized, released = await api.authorize("WatchEvents", {"authorization": "Bearer agent"}), []
    authorized.on_recorded(lambda: released.append(True))
    await anext(watch := authorized.stream(WatchEventsRequest()))
    assert released
    await watch.aclose()


async def test_an_embedded_kernel_asks_for_no_credential(config_file):
    async with embed(config_file) as kernel:
        assert not await kernel.list_tools()


def test_an_unexpected_error_is_logged_and_not_shown(caplog):
    status = status_of(ValueError("another tenant's data"))
    assert (status.code, status.message) == ("INTERNAL", "the server's log has the cause")
    assert "another tenant's data" in caplog.text


def test_a_read_that_fails_is_an_outage_and_not_a_fault():
    assert status_of(StoreError("it is gone"))[:2] == ("UNAVAILABLE", "it is gone")

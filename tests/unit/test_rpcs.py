"""The table of operations against proto/, and the checks that every transport passes through."""

import inspect
import re
from pathlib import Path

import pytest

from tests.support.calls import refusal
from tests.support.protos import documented_roles, edited
from tests.support.servers import token
from toolkernel import AsyncClient, Client
from toolkernel.v1 import options_pb2
from toolkernel.v1.kernel_pb2 import WatchEventsRequest
from toolkernel.v1.options_pb2 import ROLE_UNSPECIFIED, ROLE_WATCH
from toolkernel_server.api.dispatch import Api
from toolkernel_server.api.execute_service import ExecuteService
from toolkernel_server.api.kernel_service import KernelService
from toolkernel_server.api.list_service import ListService
from toolkernel_server.api.operator_service import OperatorService
from toolkernel_server.api.plan_service import PlanService
from toolkernel_server.api.rpcs import OPERATIONS, operation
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


def test_every_operation_has_a_method_of_its_shape():
    methods = {
        name: inspect.isasyncgenfunction(method)
        for service in (ExecuteService, KernelService, ListService, OperatorService, PlanService)
        for name, method in vars(service).items()
        if not name.startswith("_")
    }
    assert methods == {name: each.is_streaming for name, each in OPERATIONS.items()}


def test_the_docs_give_each_rpc_the_roles_that_proto_does():
    documented = {name: set(roles) for name, roles in documented_roles().items()}
    assert documented == {name: each.roles for name, each in OPERATIONS.items()}


@pytest.mark.parametrize("roles", [[], [ROLE_UNSPECIFIED], [ROLE_WATCH, ROLE_UNSPECIFIED]])
def test_an_rpc_without_roles_refuses_to_load(roles):
    def add_an_rpc(file):
        for service in file.service:
            empty = ".toolkernel.v1.GetCallerRequest"
            rpc = service.method.add(name="Peek", input_type=empty, output_type=empty)
            rpc.options.Extensions[options_pb2.roles].extend(roles)

    rpcs = edited(add_an_rpc).FindServiceByName("toolkernel.v1.KernelService").methods_by_name
    assert operation(rpcs["Cancel"]).roles == {"execute", "operate"}
    with pytest.raises(TypeError, match=r"KernelService.Peek needs `option \(roles\)`"):
        operation(rpcs["Peek"])


def test_the_blocking_client_has_every_method_of_the_asyncio_one():
    assert {name for name in dir(AsyncClient) if name[0] != "_"} <= set(dir(Client))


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

"""Reflection, in both of its versions."""

import grpc
import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest, ServerReflectionResponse

from tests.support.servers import token

SERVICES = [f"grpc.reflection.{version}.ServerReflection" for version in ("v1", "v1alpha")]


def ask(server, service, metadata=(), **request):
    method = server.channel().stream_stream(
        f"/{service}/ServerReflectionInfo",
        ServerReflectionRequest.SerializeToString,
        ServerReflectionResponse.FromString,
    )
    [response] = method(iter([ServerReflectionRequest(**request)]), metadata=metadata)
    return response


@pytest.mark.parametrize("service", SERVICES)
def test_it_lists_and_describes_every_service_and_itself(server, service):
    listed = ask(server, service, list_services="").list_services_response.service
    assert {each.name for each in listed} >= {*SERVICES, "toolkernel.v1.KernelService"}
    for each in listed:
        response = ask(server, service, file_containing_symbol=each.name)
        file = response.file_descriptor_response.file_descriptor_proto[0]
        file = FileDescriptorProto.FromString(file)
        assert each.name in [f"{file.package}.{described.name}" for described in file.service]
        by_name = ask(server, service, file_by_filename=file.name)
        assert by_name.file_descriptor_response == response.file_descriptor_response
        if each.name in SERVICES:
            DescriptorPool().Add(file)  # This fails if it names a type of the other version.
    missing = ask(server, service, file_containing_symbol="no.Such").error_response
    assert missing.error_code == grpc.StatusCode.NOT_FOUND.value[0]


def test_it_needs_a_credential(start_server):
    server = start_server(token("agent") + token("idle", roles=[]), test_tools=False)
    refused = {None: "UNAUTHENTICATED", "wrong": "UNAUTHENTICATED", "idle": "PERMISSION_DENIED"}
    for service in SERVICES:
        answer = ask(server, service, [("authorization", "Bearer agent")], list_services="")
        assert answer.list_services_response.service
        for name, code in refused.items():
            metadata = [("authorization", f"Bearer {name}")] if name else []
            with pytest.raises(grpc.RpcError) as error:
                ask(server, service, metadata, list_services="")
            assert error.value.code().name == code

"""Server reflection, `v1` and `v1alpha`, for callers who have a credential.

grpcio-reflection has only `v1alpha`. The two differ in nothing but their package's name, so one
handler serves both, and the description of `v1` is that of `v1alpha` with the name changed.
"""

from collections.abc import AsyncIterator, Sequence
from typing import Any

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool
from grpc_reflection.v1alpha import reflection, reflection_pb2

from toolkernel import KernelError
from toolkernel_server.api.dispatch import Api
from toolkernel_server.transports.grpc import handlers

_SERVICES = ("grpc.reflection.v1.ServerReflection", reflection.SERVICE_NAME)


def add_reflection(server: grpc.aio.Server, api: Api, other_services: Sequence[str]) -> None:
    descriptors: Any = _Descriptors()
    stock: Any = reflection.aio.ReflectionServicer([*other_services, *_SERVICES], descriptors)

    async def describe(requests: Any, context: Any) -> AsyncIterator[Any]:
        try:
            await api.authorize_reflection(
                handlers.headers(context), handlers.certificate_names(context)
            )
        except KernelError as error:
            await handlers.abort(context, error)
        async for response in stock.ServerReflectionInfo(requests, context):
            yield response

    methods: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
        "ServerReflectionInfo": grpc.stream_stream_rpc_method_handler(
            describe,
            reflection_pb2.ServerReflectionRequest.FromString,
            reflection_pb2.ServerReflectionResponse.SerializeToString,
        )
    }
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler(service, methods) for service in _SERVICES]
    )


class _Descriptors:
    """Answers a descriptor pool's `Find...` methods from `v1`, and then from the default pool.

    `v1` stays out of the default pool, where it would clash with a tool's import of the real file.
    """

    def __init__(self) -> None:
        self._v1 = descriptor_pool.DescriptorPool()
        self._v1.Add(_v1_file())

    def __getattr__(self, method: str) -> Any:
        def find(*arguments: object) -> Any:
            try:
                return getattr(self._v1, method)(*arguments)
            except KeyError:
                return getattr(descriptor_pool.Default(), method)(*arguments)

        return find


def _v1_file() -> descriptor_pb2.FileDescriptorProto:
    file = descriptor_pb2.FileDescriptorProto.FromString(reflection_pb2.DESCRIPTOR.serialized_pb)
    file.name, file.package = "grpc/reflection/v1/reflection.proto", "grpc.reflection.v1"
    file.ClearField("options")
    for message in file.message_type:
        for field in message.field:
            if field.type_name:
                field.type_name = field.type_name.replace(".v1alpha.", ".v1.")
    for method in file.service[0].method:
        method.input_type = method.input_type.replace(".v1alpha.", ".v1.")
        method.output_type = method.output_type.replace(".v1alpha.", ".v1.")
    return file

"""A request's field is limited, whether or not its author thought of that."""

import pytest
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.message_factory import GetMessageClass

from tests.support.calls import refusal
from tests.support.protos import with_field
from toolkernel.v1 import kernel_pb2 as pb
from toolkernel_server.api.limits import limit_check
from toolkernel_server.api.rpcs import OPERATIONS
from toolkernel_server.config.settings import Limits

TEXT = {"type": Field.TYPE_STRING}
REPEATED = {"label": Field.LABEL_REPEATED}


def check(pool, message_name, /, **fields):
    descriptor = pool.FindMessageTypeByName(f"toolkernel.v1.{message_name}")
    limit_check(descriptor)(GetMessageClass(descriptor)(**fields), Limits())


@pytest.mark.parametrize("rpc", OPERATIONS)
def test_a_new_field_of_any_request_gets_the_default_limit(rpc):
    pool = with_field(f"{rpc}Request", name="note", **TEXT)
    check(pool, f"{rpc}Request", note="é" * 8192)
    with refusal("INVALID_ARGUMENT", "note is 16,386 bytes, and the limit is 16,384"):
        check(pool, f"{rpc}Request", note="é" * 8193)


@pytest.mark.parametrize(
    ("message", "request_name", "around", "name"),
    [
        ("ToolCall", "ExecuteRequest", lambda part: {"call": part}, "call.note"),
        ("ToolCall", "ExecuteBatchRequest", lambda part: {"calls": [{}, part]}, "call.note"),
        ("ExecutionContext", "RunPlanRequest", lambda part: {"context": part}, "context.note"),
        ("RetryPolicy", "ExecuteRequest", lambda part: {"retry": part}, "retry.note"),
        ("CallRef", "CancelRequest", lambda part: {"calls": [part]}, "call.note"),
        ("Plan", "RunPlanRequest", lambda part: {"plan": part}, "plan.note"),
        ("Compensation", "Task", lambda part: {"compensation": part}, "compensation.note"),
    ],
)
def test_so_does_a_new_field_deeper_in_a_request(message, request_name, around, name):
    pool = with_field(message, name="note", **TEXT)
    check(pool, request_name, **around({"note": "x" * 16384}))
    with refusal("INVALID_ARGUMENT", f"{name} is 16,385 bytes"):
        check(pool, request_name, **around({"note": "x" * 16385}))


@pytest.mark.parametrize(
    ("field", "of_size"),
    [
        ({"type": Field.TYPE_BYTES}, bytes),
        ({**TEXT, **REPEATED}, lambda n: [""] * n),
        ({"type": Field.TYPE_INT64, **REPEATED}, lambda n: [1] * n),
        (
            {"type_name": ".toolkernel.v1.CallRef", **REPEATED},
            lambda n: [{}] * n,
        ),
        ({"type_name": ".google.protobuf.Struct"}, lambda n: {"key": "x" * n}),
    ],
    ids=["bytes", "strings", "numbers", "messages", "struct"],
)
def test_so_does_a_new_field_of_any_type(field, of_size):
    pool = with_field("ToolCall", name="note", **field)
    check(pool, "ToolCall", note=of_size(100))
    with refusal("INVALID_ARGUMENT", "the limit is 16,384"):
        check(pool, "ToolCall", note=of_size(20_000))


def test_the_servers_settings_move_the_limits_that_name_them():
    call = {"id": "x" * 1000, "metadata": {"k": "x" * 20_000}}
    request = pb.ExecuteBatchRequest(calls=[call] * 2)
    check_limits = OPERATIONS["ExecuteBatch"].check_limits
    roomy = {"max_id_bytes": 1000, "max_metadata_bytes": 20_001, "max_batch_calls": 2}
    check_limits(request, Limits(**roomy))
    for key, limit in roomy.items():
        with refusal("INVALID_ARGUMENT", f"the limit is {limit - 1:,}"):
            check_limits(request, Limits(**roomy | {key: limit - 1}))


@pytest.mark.parametrize(
    "fields",
    [
        {"context": {"allowed_tools": [""] * 70_000}},
        {"context": {"capabilities": ["a"] * 70_000}},
        {"secrets": dict.fromkeys(map(str, range(70_000)), "")},
    ],
    ids=["a fixed limit", "a setting's limit", "a map"],
)
def test_a_list_is_counted_before_it_is_measured(fields):
    """To measure the millions of entries that fit in a request would stall the event loop."""
    with refusal("INVALID_ARGUMENT", "has 70,000 entries"):
        OPERATIONS["Execute"].check_limits(pb.ExecuteRequest(**fields), Limits())

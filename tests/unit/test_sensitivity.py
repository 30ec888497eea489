"""A field that somebody adds to a call does not leak a redacted value."""

import subprocess
import sys
from datetime import UTC, datetime
from types import SimpleNamespace

import msgspec
import pytest
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from msgspec.structs import asdict, replace

import toolkernel
from tests.support.protos import with_field
from toolkernel import Approval, ExecutionContext, Resolution, ToolCall, ToolResult
from toolkernel._shared.artifacts import describe
from toolkernel.v1 import options_pb2
from toolkernel_server.api import visibility
from toolkernel_server.calls.callers import ANONYMOUS
from toolkernel_server.calls.records import CallView, LoggedEvent
from toolkernel_server.calls.request import CallKey, CallOptions, Carried, Request
from toolkernel_server.catalog.tools import Catalog
from toolkernel_server.config.settings import Limits, ToolSettings
from toolkernel_server.redaction import masking
from toolkernel_server.redaction.pointers import WHOLE_RESULT
from toolkernel_server.redaction.sensitivity import rule_for

NOW = datetime(2030, 1, 1, tzinfo=UTC)
PIN = "q7z"  # It is a redacted value backwards, so only hiding keeps it in.
REQUEST = Request(
    key=CallKey("acme", "s", 0, "c"),
    tool_name="log_in",
    input_json=f'{{"pin":"{PIN[::-1]}","password":"hunter2"}}',
    context=ExecutionContext(),
    options=CallOptions(),
    redact=("/input/pin", "/input/password"),
)
ROOTS = {"show_call": "ToolCall", "show_context": "ExecutionContext", "show_result": "ToolResult"}


def extended(value, name, held):
    """The value, as it is once its type has one more field."""
    cls = msgspec.defstruct("Extended", [(name, object, None)], bases=(type(value),), kw_only=True)
    return cls(**asdict(value), **{name: held})


def view_with(type_name, name, held):
    def made(cls, **fields):
        value = cls(**fields)
        return extended(value, name, held) if cls.__name__ == type_name else value

    artifact = made(toolkernel.Artifact, **asdict(describe(b"", "log", "text/plain")))
    call = made(
        ToolCall,
        id="c",
        tool_name="log_in",
        approval=made(Approval, reason="", expires_at=NOW),
        resolution=made(Resolution, effect="none", resolved_by="me", resolved_at=NOW),
        erasure=made(toolkernel.Erasure, erased_by="me", erased_at=NOW),
    )
    result = made(
        ToolResult,
        outcome="failure",
        effect="possible",
        error=made(toolkernel.ErrorDetail, kind="execution_error", message="no"),
        media=(made(toolkernel.Media, artifact=artifact),),
        artifacts=(artifact,),
    )
    return CallView(call, made(ExecutionContext), result)


@pytest.fixture
def add_field(monkeypatch):
    """Add a field to a message and to its value type, and return a call in which it is set."""

    def add(type_name, held, /, *, name="note", type=Field.TYPE_STRING, **field):
        pool = with_field(type_name, name=name, type=type, **field)
        for rule, root in ROOTS.items():
            message = pool.FindMessageTypeByName(f"toolkernel.v1.{root}")
            monkeypatch.setattr(masking, rule, rule_for(message))
        monkeypatch.setattr(visibility, "show_call", masking.show_call)
        return view_with(type_name, name, held)

    return add


@pytest.mark.parametrize(
    "type_name",
    [*ROOTS.values(), "Approval", "Resolution", "Erasure", "ErrorDetail", "Artifact"],
)
def test_a_new_text_field_is_hidden_only_if_the_call_has_redacted_values(add_field, type_name):
    view = add_field(type_name, f"it was {PIN}")
    assert PIN in repr(masking.masked(replace(REQUEST, redact=()), view)[0])
    shown = repr(masking.masked(REQUEST, view)[0])
    assert PIN not in shown and "Media(" not in shown
    assert "note='[redacted]'" in shown


@pytest.mark.parametrize(
    ("field", "held", "shown"),
    [
        ({"name": "note_json"}, f'"{PIN}"', '"[redacted]"'),
        ({"type": Field.TYPE_BYTES}, PIN.encode(), b""),
        ({"label": Field.LABEL_REPEATED}, (PIN,), ()),
        ({"type": Field.TYPE_MESSAGE, "type_name": ".google.protobuf.Struct"}, {PIN: PIN}, {}),
        ({"type": Field.TYPE_MESSAGE, "type_name": ".google.protobuf.Timestamp"}, NOW, NOW),
        ({"type": Field.TYPE_INT32}, 3, 3),
    ],
    ids=["json", "bytes", "strings", "struct", "time", "number"],
)
def test_what_is_shown_of_a_new_field_of_each_type(add_field, field, held, shown):
    view, _ = masking.masked(REQUEST, add_field("ToolCall", held, **field))
    assert getattr(view.call, field.get("name", "note")) == shown


def test_a_field_that_proto_does_not_have_is_hidden():
    assert masking.masked(REQUEST, view_with("ToolCall", "note", PIN))[0].call.note == "[redacted]"


@pytest.mark.parametrize("type_name", ["ToolResult", "ErrorDetail"])
def test_a_scrubbed_field_is_hidden_with_a_result_that_is_masked_whole(add_field, type_name):
    scrubbed = Field().options
    scrubbed.Extensions[options_pb2.sensitivity] = options_pb2.SENSITIVITY_SCRUBBED
    view = add_field(type_name, f"{PIN} hunter2", options=scrubbed)
    assert f"note='{PIN} [redacted]'" in repr(masking.masked(REQUEST, view)[0])
    tainted = replace(REQUEST, options=CallOptions(carried=Carried(pointers=(WHOLE_RESULT,))))
    assert "note='[redacted]'" in repr(masking.masked(tainted, view)[0])


async def test_a_new_field_is_hidden_in_a_list_and_from_an_approver(add_field):
    view = add_field("ToolCall", PIN)
    view = view._replace(call=replace(view.call, input_json=REQUEST.input_json))
    record = SimpleNamespace(
        request=REQUEST, status=SimpleNamespace(sender=None, result=None), view=lambda: view
    )
    approver = replace(ANONYMOUS, roles=frozenset(["approve"]))
    catalog = Catalog({}, Limits())
    call = (await visibility.shown_to(catalog, approver, record)).call
    assert (call.input_json, call.note) == (REQUEST.input_json, "[redacted]")

    async def find(key):
        return record

    bare = replace(view.call, input_json="", approval=None, resolution=None)
    listed = SimpleNamespace(call=bare, is_masked=True)
    call = await visibility.shown_in_a_list(
        SimpleNamespace(find=find, catalog=catalog), "acme", listed
    )
    assert call.note == "[redacted]"


async def test_an_event_that_is_shared_by_watchers_is_masked_again_after_a_reload():
    call = ToolCall(id="c", tool_name="log_in", input_json=REQUEST.input_json)
    view, request = CallView(call, ExecutionContext(), None), replace(REQUEST, redact=())
    event = LoggedEvent(2, toolkernel.EventKind.TOOL_STARTED, NOW, request, view)
    for overrides, is_shown in [({}, True), ({"log_*": ToolSettings(redact=["/input/*"])}, False)]:
        shown = await visibility.shown_events(Catalog(overrides, Limits()), "acme", [event])
        assert ("hunter2" in repr(shown)) == is_shown


def test_an_evaluator_masks_without_importing_protobuf():
    modules = "sys, toolkernel_server.plans.jobs, toolkernel_server.redaction.taint"
    program = f"import {modules}; sys.exit('google.protobuf' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)

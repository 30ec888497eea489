"""Shows each field of a call as its `sensitivity` in `proto/` allows.

The options list what is safe to show. Text that they do not mention is hidden, so a field that
somebody adds cannot leak a redacted value until somebody decides that it may be shown.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from msgspec.structs import replace

from toolkernel.v1 import call_pb2
from toolkernel.v1 import options_pb2 as pb
from toolkernel_server.redaction.growth import MASK_JSON, scrub_json, scrub_text
from toolkernel_server.redaction.scrubbing import MASK, Scrubber

Rule = Callable[[Scrubber, Any], Any]
"""It is given a value that is not empty, and returns what others see of it."""

_TIMES = ("google.protobuf.Timestamp", "google.protobuf.Duration")
_MAY_HOLD_TEXT = (
    FieldDescriptor.TYPE_STRING,
    FieldDescriptor.TYPE_BYTES,
    FieldDescriptor.TYPE_MESSAGE,
)


def rule_for(message: Any) -> Rule:
    """Build the rule for a message's descriptor. It applies to the value type of the same name."""
    rules = {field.name: _field_rule(field) for field in message.fields}

    def show(scrubber: Scrubber, value: Any) -> Any:
        if type(value) is tuple:
            return tuple([show(scrubber, each) for each in value])
        changes = {
            name: rule(scrubber, held)
            for name in value.__struct_fields__
            if (rule := rules.get(name, _hide)) and (held := getattr(value, name))
        }
        return replace(value, **changes) if changes else value

    return show


def _field_rule(field: FieldDescriptor) -> Rule | None:
    """Return None if the field is shown as it is."""
    options: Any = field.GetOptions().Extensions
    sensitivity, held = options[pb.sensitivity], field.message_type
    is_json = field.name.endswith("_json")
    if sensitivity == pb.SENSITIVITY_PUBLIC:
        return None
    if sensitivity == pb.SENSITIVITY_SCRUBBED:
        return scrub_json if is_json else _scrub
    if sensitivity == pb.SENSITIVITY_UNSPECIFIED:
        if field.type not in _MAY_HOLD_TEXT or (held and held.full_name in _TIMES):
            return None
        if held and held.file.package == pb.DESCRIPTOR.package and not held.GetOptions().map_entry:
            return rule_for(held)
    return partial(_hide, mask=MASK_JSON) if is_json else _hide


def _scrub(scrubber: Scrubber, value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(scrubber.text, value))
    return scrub_text(scrubber, value) if type(value) is str else scrubber.map(value)


def _hide(scrubber: Scrubber, value: Any, mask: str = MASK) -> Any:
    if type(value) is str:
        return mask
    return type(value)() if isinstance(value, bytes | tuple | dict | int | float) else None


show_call = rule_for(call_pb2.ToolCall.DESCRIPTOR)
show_context = rule_for(call_pb2.ExecutionContext.DESCRIPTOR)
show_result = rule_for(call_pb2.ToolResult.DESCRIPTOR)

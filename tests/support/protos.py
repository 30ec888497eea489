"""What tests need to know of proto/: who may call each RPC, and how it looks after an edit."""

import re

from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool

from tests.support.servers import ROOT
from toolkernel.v1 import plan_pb2

ROLES = ["execute", "watch", "approve", "operate"]


def documented_roles():
    """Each RPC's roles as docs/security.md gives them, which is written apart from proto/."""
    page, allowed = (ROOT / "docs/security.md").read_text("utf-8"), {}
    table = page.partition("| Role | RPCs |\n")[2].partition("\n\n")[0]
    for role, rpcs in re.findall(r"^\| `?(\w+)`? \|(.*)", table, re.M):
        for name in re.findall(r"`([A-Z]\w+)`", rpcs):
            allowed.setdefault(name, []).extend(ROLES if role == "any" else [role])
    return allowed


def edited(edit):
    """A pool of proto/'s files, each of which has been through `edit`."""
    pool, added = DescriptorPool(), set()

    def add(file):
        if file.name not in added:
            added.add(file.name)
            for dependency in file.dependencies:
                add(dependency)
            source = FileDescriptorProto.FromString(file.serialized_pb)
            if source.package == "toolkernel.v1":
                edit(source)
            pool.Add(source)

    add(plan_pb2.DESCRIPTOR)
    return pool


def with_field(message_name, **field):
    """A pool in which somebody has added a field to one message, with no options."""

    def edit(file):
        for message in file.message_type:
            if message.name == message_name:
                message.field.add(number=999, **field)

    return edited(edit)

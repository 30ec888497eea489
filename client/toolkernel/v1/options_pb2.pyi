from google.protobuf import descriptor_pb2 as _descriptor_pb2
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from typing import ClassVar as _ClassVar

DESCRIPTOR: _descriptor.FileDescriptor

class Role(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ROLE_UNSPECIFIED: _ClassVar[Role]
    ROLE_ANY: _ClassVar[Role]
    ROLE_EXECUTE: _ClassVar[Role]
    ROLE_WATCH: _ClassVar[Role]
    ROLE_APPROVE: _ClassVar[Role]
    ROLE_OPERATE: _ClassVar[Role]

class Sensitivity(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    SENSITIVITY_UNSPECIFIED: _ClassVar[Sensitivity]
    SENSITIVITY_PUBLIC: _ClassVar[Sensitivity]
    SENSITIVITY_SCRUBBED: _ClassVar[Sensitivity]
    SENSITIVITY_HIDDEN: _ClassVar[Sensitivity]

class Limit(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    LIMIT_UNSPECIFIED: _ClassVar[Limit]
    LIMIT_ID: _ClassVar[Limit]
    LIMIT_METADATA: _ClassVar[Limit]
    LIMIT_BATCH: _ClassVar[Limit]
    LIMIT_CUSTOM: _ClassVar[Limit]
    LIMIT_IGNORED: _ClassVar[Limit]
ROLE_UNSPECIFIED: Role
ROLE_ANY: Role
ROLE_EXECUTE: Role
ROLE_WATCH: Role
ROLE_APPROVE: Role
ROLE_OPERATE: Role
SENSITIVITY_UNSPECIFIED: Sensitivity
SENSITIVITY_PUBLIC: Sensitivity
SENSITIVITY_SCRUBBED: Sensitivity
SENSITIVITY_HIDDEN: Sensitivity
LIMIT_UNSPECIFIED: Limit
LIMIT_ID: Limit
LIMIT_METADATA: Limit
LIMIT_BATCH: Limit
LIMIT_CUSTOM: Limit
LIMIT_IGNORED: Limit
ROLES_FIELD_NUMBER: _ClassVar[int]
roles: _descriptor.FieldDescriptor
CHECKED_ONCE_FIELD_NUMBER: _ClassVar[int]
checked_once: _descriptor.FieldDescriptor
SENSITIVITY_FIELD_NUMBER: _ClassVar[int]
sensitivity: _descriptor.FieldDescriptor
LIMIT_FIELD_NUMBER: _ClassVar[int]
limit: _descriptor.FieldDescriptor
MAX_BYTES_FIELD_NUMBER: _ClassVar[int]
max_bytes: _descriptor.FieldDescriptor

from toolkernel.v1 import call_pb2 as _call_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class FindingKind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    FINDING_KIND_UNSPECIFIED: _ClassVar[FindingKind]
    FINDING_KIND_CALL_WITHOUT_RESULT: _ClassVar[FindingKind]
    FINDING_KIND_RESULT_NOT_LOGGED: _ClassVar[FindingKind]
    FINDING_KIND_RESULT_DIFFERS: _ClassVar[FindingKind]
    FINDING_KIND_SCHEMA_DIFFERS: _ClassVar[FindingKind]
FINDING_KIND_UNSPECIFIED: FindingKind
FINDING_KIND_CALL_WITHOUT_RESULT: FindingKind
FINDING_KIND_RESULT_NOT_LOGGED: FindingKind
FINDING_KIND_RESULT_DIFFERS: FindingKind
FINDING_KIND_SCHEMA_DIFFERS: FindingKind

class ModelView(_message.Message):
    __slots__ = ("turn", "part", "artifact", "findings")
    TURN_FIELD_NUMBER: _ClassVar[int]
    PART_FIELD_NUMBER: _ClassVar[int]
    ARTIFACT_FIELD_NUMBER: _ClassVar[int]
    FINDINGS_FIELD_NUMBER: _ClassVar[int]
    turn: int
    part: str
    artifact: _call_pb2.Artifact
    findings: _containers.RepeatedCompositeFieldContainer[Finding]
    def __init__(self, turn: _Optional[int] = ..., part: _Optional[str] = ..., artifact: _Optional[_Union[_call_pb2.Artifact, _Mapping]] = ..., findings: _Optional[_Iterable[_Union[Finding, _Mapping]]] = ...) -> None: ...

class Finding(_message.Message):
    __slots__ = ("kind", "call_id", "message")
    KIND_FIELD_NUMBER: _ClassVar[int]
    CALL_ID_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    kind: FindingKind
    call_id: str
    message: str
    def __init__(self, kind: _Optional[_Union[FindingKind, str]] = ..., call_id: _Optional[str] = ..., message: _Optional[str] = ...) -> None: ...

"""Describes a failed request as a `google.rpc.Status`, so that each port gives the same details."""

from google.rpc import code_pb2, error_details_pb2, status_pb2

from toolkernel._shared.text import capped
from toolkernel._shared.wire import write_seconds
from toolkernel_server.api.status import Status

# gRPC's trailers carry the message twice, once percent-encoded, and clients allow them 8 KiB.
_MAX_MESSAGE_BYTES = 768
_MAX_FAULTS_BYTES = 3000


def status_message(failure: Status) -> status_pb2.Status:
    status = status_pb2.Status(
        code=code_pb2.Code.Value(failure.code), message=capped(failure.message, _MAX_MESSAGE_BYTES)
    )
    status.details.add().Pack(error_details_pb2.ErrorInfo(reason=failure.code, domain="toolkernel"))
    if failure.plan_faults:
        listed = error_details_pb2.BadRequest()
        for fault in failure.plan_faults:
            if listed.ByteSize() < _MAX_FAULTS_BYTES:
                listed.field_violations.add(field="plan", description=capped(fault, 600))
        status.details.add().Pack(listed)
    if failure.retry_delay is not None:
        retry = error_details_pb2.RetryInfo()
        write_seconds(retry.retry_delay, failure.retry_delay)
        status.details.add().Pack(retry)
    return status

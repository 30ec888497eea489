"""Calls' steps, made by hand, for the tests of the store and of the decisions."""

from msgspec.structs import replace

from toolkernel_server.calls import steps
from toolkernel_server.calls.callers import ANONYMOUS
from toolkernel_server.calls.packaging import Packaging
from toolkernel_server.calls.phases import AttemptSettings
from toolkernel_server.calls.records import CallRecord
from toolkernel_server.calls.submissions import Submission, draft_requests, new_status
from toolkernel_server.config.settings import Limits
from toolkernel_server.world import World

WORLD = World()
PACKAGING = Packaging(Limits())


def new_record(call, at=None, scope="default"):
    submission = Submission([call])
    [request] = draft_requests(replace(ANONYMOUS, scope=scope), submission, Limits(), WORLD)
    return CallRecord(new_status(request, submission, None, at or WORLD.now(), "salt"), request)


def started(call, at=None, scope="default"):
    """Return the change that records a new call as running."""
    status, request = new_record(call, at, scope)
    change = steps.start(status, AttemptSettings(), 60, status.created_at)
    return replace(change, request=request, arrived_at=WORLD.monotonic())

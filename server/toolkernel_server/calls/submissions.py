"""A request to run calls, and the faults for which it is refused whole.

`api.limits` has already held each field to its own limit.
"""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from operator import attrgetter

import msgspec
from msgspec.structs import asdict, replace

from toolkernel import ExecutionContext, RetryPolicy, ToolCall
from toolkernel._shared.text import capped
from toolkernel._shared.value import EMPTY_MAP
from toolkernel_server.calls import digests
from toolkernel_server.calls.callers import Caller
from toolkernel_server.calls.request import (
    NO_CONTEXT,
    NOTHING_CARRIED,
    CallKey,
    CallOptions,
    Carried,
    Request,
)
from toolkernel_server.calls.sizes import SURELY_SHORT, check_size, size_of
from toolkernel_server.calls.status import BatchOptions, Parent, Status
from toolkernel_server.calls.turns import FIRST_CALLER_TURN
from toolkernel_server.config.settings import MAX_ATTEMPTS, MAX_SECONDS, Limits
from toolkernel_server.errors import invalid
from toolkernel_server.world import World

# These count towards a request's size: all of a context's text but its short ids.
_texts_of = attrgetter(
    *[
        name
        for name, default in asdict(NO_CONTEXT).items()
        if isinstance(default, Iterable) and not name.endswith("_id")
    ]
)


class Submission(msgspec.Struct, frozen=True):
    calls: Sequence[ToolCall]
    context: ExecutionContext = NO_CONTEXT
    timeout: float | None = None
    retry: RetryPolicy | None = None
    max_concurrency: int = 0
    fail_fast: bool = False
    secrets: Mapping[str, str] = EMPTY_MAP
    parent: Parent | None = None
    idempotency_key: str = ""
    """A plan sets it when its call takes the place of an earlier one that is in doubt."""
    carried: Carried = NOTHING_CARRIED
    is_awaited: bool = False


def draft_requests(
    caller: Caller, submission: Submission, limits: Limits, world: World
) -> list[Request]:
    """Return a request for each call, with its input as it was sent, or raise RefusedError."""
    calls, context = submission.calls, submission.context
    size = 0 if context is NO_CONTEXT else _context_size(context, len(calls), limits)
    if submission.parent:
        size += size_of(submission.carried.values)
    if (held := caller.capabilities) is not None:
        narrowed = [name for name in held if name in context.capabilities]
        context = replace(context, capabilities=narrowed if context.capabilities else held)
    options = _options(submission, caller, limits)
    requests = [_draft(caller.scope, call, context, options, size, limits, world) for call in calls]
    for request in () if submission.parent else requests:
        check_turn(request.key.turn)
    if len(requests) > 1:
        seen = set()
        for request in requests:
            if request.key in seen:
                raise invalid(f"the batch has the call {request.key.id!r} twice")
            seen.add(request.key)
    return requests


def batch_options(submission: Submission, world: World) -> BatchOptions | None:
    if not (submission.max_concurrency or submission.fail_fast):
        return None
    return BatchOptions(world.new_id(), submission.max_concurrency, submission.fail_fast)


def new_status(
    request: Request, submission: Submission, batch: BatchOptions | None, now: datetime, salt: str
) -> Status:
    """Return the status from which a judged call takes its first step."""
    digest = request.digest()
    return Status(
        key=request.key,
        tool_name=request.tool_name,
        created_at=now,
        sender=request.options.grant.identity,
        digest=digest,
        salted_key=digests.text(request.key, digest, salt) if request.is_masked else "",
        given_key=submission.idempotency_key,
        request_size=request.size,
        is_masked=request.is_masked,
        needs_secrets=bool(submission.secrets),
        batch=batch,
        parent=submission.parent,
    )


def check_turn(turn: int) -> None:
    if turn < FIRST_CALLER_TURN:
        raise invalid("turn cannot be negative")


def check_options(
    timeout: float | None, retry: RetryPolicy | None, metadata: Mapping[str, str], limits: Limits
) -> None:
    if timeout is not None and timeout <= 0:
        raise invalid("timeout must be positive")
    if retry and not 1 <= retry.attempts <= MAX_ATTEMPTS:
        raise invalid(f"retry.attempts must be from 1 to {MAX_ATTEMPTS}")
    if retry and not (0 <= retry.base <= MAX_SECONDS and 0 <= retry.max <= MAX_SECONDS):
        raise invalid("retry.base and retry.max must be from 0 seconds to 100 years")
    if metadata:
        check_size("metadata", size_of(metadata), limits.max_metadata_bytes)


def _draft(
    scope: str,
    call: ToolCall,
    context: ExecutionContext,
    options: CallOptions,
    size: int,
    limits: Limits,
    world: World,
) -> Request:
    session_id, turn = call.session_id or context.session_id, call.turn or context.turn
    if context.session_id and context.session_id != session_id:
        raise invalid("the call and the context have different session_ids")
    if context.turn and context.turn != turn:
        raise invalid("the call and the context have different turns")
    if not call.tool_name:
        raise invalid("call.tool_name is required")
    id = call.id or f"tc_{world.new_id()}"
    if call.metadata:
        size += size_of(call.metadata)
    name = call.tool_name
    if len(name) > SURELY_SHORT or "\0" in name:
        # A model wrote it, so it earns a result. No tool has this name either.
        name = capped(name.replace("\0", "\ufffd"), limits.max_id_bytes)
    if context.session_id != session_id or context.turn != turn:
        context = replace(context, session_id=session_id, turn=turn)
    if call.confirmed_repeat_of:
        options = replace(options, confirmed_repeat_of=call.confirmed_repeat_of)
    return Request(
        key=CallKey(scope, session_id, turn, id),
        tool_name=name,
        input_json=call.input_json,
        metadata=call.metadata,
        context=context,
        options=options,
        size=size,
    )


def _options(submission: Submission, caller: Caller, limits: Limits) -> CallOptions:
    timeout, retry = submission.timeout, submission.retry
    check_options(timeout, retry, EMPTY_MAP, limits)
    if submission.max_concurrency < 0:
        raise invalid("max_concurrency cannot be negative")
    return CallOptions(timeout, retry, caller.grant, caller.trace, submission.carried)


def _context_size(context: ExecutionContext, copies: int, limits: Limits) -> int:
    size = sum(map(size_of, filter(None, _texts_of(context))))
    check_size("the context, stored once for each call,", size * copies, limits.max_request_bytes)
    return size

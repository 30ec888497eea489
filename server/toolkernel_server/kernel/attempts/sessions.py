"""What a running call learns from the earlier calls of its session."""

from functools import partial
from pathlib import PurePath

from toolkernel import Effect, ToolError
from toolkernel_server.calls.request import CallKey, Request
from toolkernel_server.calls.status import Status
from toolkernel_server.catalog.redacting import under_current_redact
from toolkernel_server.catalog.tools import Tool
from toolkernel_server.errors import StoreError
from toolkernel_server.executors.protocol import StoredText
from toolkernel_server.kernel.runtime import Runtime
from toolkernel_server.redaction.masking import masked_off_the_loop
from toolkernel_server.store.filters import Filter
from toolkernel_server.store.protocol import Store

STATE_WAS_LOST = (
    "[This call ran in a new process. Whatever earlier calls left in the old one, such as "
    "variables or open pages, is gone.]"
)
_PAGE = 200
_MAY_HAVE_RUN = frozenset([Effect.POSSIBLE, Effect.APPLIED])


async def had_state(runtime: Runtime, status: Status, request: Request, tool: Tool) -> bool:
    """Return whether an earlier attempt could have left state in a process of this call's owner.

    The store is asked, and not the executor, because a restart makes the executor forget.
    """
    if status.attempt > 1 or status.reconciling:
        return True
    try:
        return await _has_earlier_call(runtime, request, tool.affinity)
    except StoreError:
        return True  # The notice is true even of a session's first call.


async def _has_earlier_call(runtime: Runtime, request: Request, affinity: str) -> bool:
    store, (scope, session_id, _, _) = runtime.store, request.key
    filter, before = Filter(session_id=session_id, effects=_MAY_HAVE_RUN), None
    while True:
        page, before, _ = await store.list_calls(scope, filter, before, _PAGE)
        for call in (listed.call for listed in page if not listed.call.erasure):
            tool = runtime.catalog.find(call.tool_name)
            if tool and tool.affinity == affinity:
                other = await store.get(CallKey(scope, session_id, call.turn, call.id))
                if other and _have_one_owner(request, other.request):
                    return True
        if before is None:
            return False


def _have_one_owner(request: Request, other: Request) -> bool:
    is_same_place = PurePath(request.context.workspace) == PurePath(other.context.workspace)
    return is_same_place and request.options.grant.identity == other.options.grant.identity


async def result_in_session(
    runtime: Runtime, reader: Request, call_id: str, turn: int
) -> StoredText:
    """Return as much of a call's output as GetCall would show the reader. Raises ToolError."""
    store, key = runtime.store, reader.key._replace(turn=turn, id=call_id)
    if "\0" in call_id or not (record := await store.get(key)):
        raise ToolError(f"This session has no call {call_id!r} in turn {turn}.")
    view = record.view()
    if reader.options.grant.identity != record.status.sender:
        request = under_current_redact(runtime.catalog, record.request, view.result)
        view, _ = await masked_off_the_loop(request, view)
    if not (result := view.result):
        raise ToolError("That call has not ended.")
    if artifact := result.output_artifact:
        return StoredText(artifact.size, partial(_read_artifact, store, key.scope, artifact.id))
    data = (result.output_json or result.content).encode()

    async def read_from(offset: int) -> bytes:
        return data[offset:]

    return StoredText(len(data), read_from)


async def _read_artifact(store: Store, scope: str, id: str, offset: int) -> bytes:
    if chunk := await store.read_artifact(scope, id, offset):
        return chunk.data
    raise ToolError("That call's output is no longer kept.")

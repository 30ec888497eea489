"""Decides who may read a model view's bytes.

They are exact, and may hold any value of the conversation in any form, so they cannot be masked.
A view that could hold a redacted value is therefore only for the credential that recorded it. The
view's id says which one that was: it ends in a hash of its start and of that credential.
"""

from functools import partial

from toolkernel_server.calls import digests
from toolkernel_server.calls.callers import Caller
from toolkernel_server.calls.request import CallKey
from toolkernel_server.catalog.tools import Catalog
from toolkernel_server.concurrency.threads import run_on_thread
from toolkernel_server.redaction.search import Matcher
from toolkernel_server.store.filters import Filter
from toolkernel_server.store.protocol import Store

_PREFIX = "view_"
_ANYBODY = None
# This record of an AG-UI run has only its calls' ids, and whoever cancels the run must read it.
_OPEN_PART = "ag-ui/input/"
_PAGE = 500


def view_id(recorder: Caller, part: str, nonce: str) -> str:
    reader = _ANYBODY if part.startswith(_OPEN_PART) else recorder.grant.identity
    return f"{_PREFIX}{nonce}_{digests.text(_PREFIX + nonce, reader)}"


async def may_read(
    store: Store, catalog: Catalog, caller: Caller, session_id: str, id: str
) -> bool:
    start, _, mark = id.rpartition("_")
    own = caller.grant.identity if "execute" in caller.roles else _ANYBODY
    if mark in (digests.text(start, own), digests.text(start, _ANYBODY)):
        return True
    if await _has_anothers_masked_call(store, catalog, caller, session_id):
        return False
    # The user gives a password to the model before any call has it. A view from a store's earlier
    # format has no mark, and its own recorder must not be kept from it.
    return not (
        id.startswith(_PREFIX) and await _names_a_redacting_tool(store, catalog, caller, id)
    )


async def _has_anothers_masked_call(
    store: Store, catalog: Catalog, caller: Caller, session_id: str
) -> bool:
    scope, filter, before = caller.scope, Filter(session_id=session_id), None
    while True:
        page, before, _ = await store.list_calls(scope, filter, before, _PAGE)
        for call, _, is_masked, _ in page:
            if call.session_id == session_id and (is_masked or catalog.redact_of(call.tool_name)):
                status = await store.status(CallKey(scope, session_id, call.turn, call.id))
                if status and not caller.has_made(status):
                    return True
        if before is None:
            return False


async def _names_a_redacting_tool(store: Store, catalog: Catalog, caller: Caller, id: str) -> bool:
    names = {name for spec in catalog.redacting() for name in (spec.name, spec.alias)}
    matcher = Matcher((f'"{name}"'.encode().decode("latin-1") for name in names), short=0)
    text, offset = "", 0
    while names and (chunk := await store.read_artifact(caller.scope, id, offset)) and chunk.data:
        text, offset = (
            text[-matcher.longest :] + chunk.data.decode("latin-1"),
            offset + len(chunk.data),
        )
        if await run_on_thread(caller.scope, partial(any, matcher.spans(text))):
            return True
    return False

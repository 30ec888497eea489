"""Records what a model was sent, and compares it with the log and the catalog."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from toolkernel import Finding, FindingKind, ModelView, Refusal, RefusedError
from toolkernel._shared.artifacts import describe
from toolkernel._shared.model_ids import shortened
from toolkernel._shared.model_schemas import portable_schema
from toolkernel._shared.text import capped
from toolkernel_server.calls.aliases import alias_for
from toolkernel_server.calls.callers import Caller
from toolkernel_server.calls.identity import sent_digest
from toolkernel_server.calls.status import Status
from toolkernel_server.calls.submissions import check_turn
from toolkernel_server.catalog.tools import Catalog
from toolkernel_server.concurrency.pacing import QUICK_BYTES, Pacer
from toolkernel_server.concurrency.threads import run_on_thread
from toolkernel_server.config.settings import Limits
from toolkernel_server.inputs.decoding import digest
from toolkernel_server.model_views import access
from toolkernel_server.model_views.transcripts import Exchange, Transcript, read_transcript
from toolkernel_server.store.protocol import Store
from toolkernel_server.store.writer import RetryingWriter
from toolkernel_server.world import World

_MAX_FINDINGS = 100
_IDS_PER_READ = 500
# Providers need these, so a client adds them to a schema that lacks them.
_IMPLIED = {"type": "object", "properties": {}}


class _Logged(NamedTuple):
    status: Status
    digest: str = ""
    """It identifies the input, where a provider has reused an id."""


class ViewService:
    def __init__(
        self,
        store: Store,
        writer: RetryingWriter,
        pacer: Pacer,
        catalog: Catalog,
        limits: Limits,
        world: World,
    ) -> None:
        self._world = world
        self._store = store
        self._writer = writer
        self._pacer = pacer
        self._catalog = catalog
        self._limits = limits

    async def record(
        self, caller: Caller, session_id: str, turn: int, part: str, payload: bytes
    ) -> ModelView:
        check_turn(turn)
        scope, id = caller.scope, access.view_id(caller, part, self._world.new_id())
        artifact = await run_on_thread(
            scope, lambda: describe(payload, part, "application/octet-stream", id=id)
        )
        transcript = await run_on_thread(
            scope, lambda: read_transcript(payload, self._limits.max_id_bytes)
        )
        logged = await self._logged(scope, session_id, transcript)
        found = islice(self._findings(transcript, logged), _MAX_FINDINGS)
        findings = await run_on_thread(scope, lambda: tuple(found))
        view = ModelView(turn=turn, part=part, artifact=artifact, findings=findings)
        write = partial(self._store.put_view, scope, session_id, view, payload)
        stored = await self._writer.try_once(write)
        if stored.artifact.sha256 != artifact.sha256:
            message = f"the part {part!r} of turn {turn} is already recorded with other bytes"
            raise RefusedError(Refusal.ALREADY_EXISTS, message)
        return stored

    async def may_read(self, caller: Caller, session_id: str, artifact_id: str) -> bool:
        return await access.may_read(self._store, self._catalog, caller, session_id, artifact_id)

    async def page(
        self, scope: str, session_id: str, part: str, after: tuple[int, str], limit: int
    ) -> list[ModelView]:
        return await self._store.list_views(scope, session_id, part, after, limit)

    async def _logged(
        self, scope: str, session_id: str, transcript: Transcript
    ) -> dict[str, list[_Logged]]:
        # Where the limit allows a long id, its call may be under that id or under its hash.
        exchanges = self._pacer.each(scope, transcript.exchanges)
        shown_as = {id: e.id async for e in exchanges for id in (e.id, shortened(e.id))}
        ids = sorted(shown_as)
        logged = defaultdict(list)
        for start in range(0, len(ids), _IDS_PER_READ):
            some = ids[start : start + _IDS_PER_READ]
            for status in await self._store.ended_calls(scope, session_id, some):
                logged[shown_as[status.key.id]].append(_Logged(status))
        # Where a provider has reused an id, the inputs tell the calls apart.
        for records in [records for records in logged.values() if len(records) > 1]:
            records[:] = [await self._with_digest(record) for record in records]
        return logged

    async def _with_digest(self, logged: _Logged) -> _Logged:
        if not (record := await self._store.get(logged.status.key)):
            return logged  # It has just been pruned.
        if record.request.size > QUICK_BYTES:
            await self._pacer.wait_for_slice(logged.status.key.scope)
        return _Logged(logged.status, sent_digest(record.request, self._limits))

    def _findings(
        self, transcript: Transcript, logged: dict[str, list[_Logged]]
    ) -> Iterator[Finding]:
        for exchange in transcript.exchanges:
            if fault := self._fault_in(exchange, logged.get(exchange.id, ())):
                yield Finding(kind=fault[0], call_id=capped(exchange.id, 256), message=fault[1])
        for name, schema in transcript.schemas.items():
            tool = self._catalog.find(name)
            if tool and not _is_form_of(schema, tool.spec.input_schema):
                message = f"The schema of {tool.spec.name!r} is not the catalog's."
                yield Finding(kind=FindingKind.SCHEMA_DIFFERS, message=message)

    def _fault_in(
        self, exchange: Exchange, logged: Sequence[_Logged]
    ) -> tuple[FindingKind, str] | None:
        if exchange.result is None:
            return FindingKind.CALL_WITHOUT_RESULT, "The model was given no result for this call."
        if not logged:
            return FindingKind.RESULT_NOT_LOGGED, "This session has no result under this id."
        if len(logged) > 1:  # The provider has reused an id.
            logged = self._matching(exchange, logged) or logged
        contents = [status.result.content for status, _ in logged if status.result]
        # Anthropic takes no blank text, so a blank result is sent as none.
        if any(c == exchange.result or not (c.strip() or exchange.result) for c in contents):
            return None
        return FindingKind.RESULT_DIFFERS, "The model was not given the logged content."

    def _matching(self, exchange: Exchange, logged: Sequence[_Logged]) -> list[_Logged]:
        """Return the records that have the exchange's tool and input."""
        alias, sent = alias_for(exchange.tool_name or ""), digest(exchange.input_json, self._limits)
        return [r for r in logged if r.digest == sent and alias_for(r.status.tool_name) == alias]


def _is_form_of(shown: object, listed: dict[str, Any]) -> bool:
    """Return whether a model was shown the listed schema, or the form that a client gives it."""
    if not isinstance(shown, dict):
        return False
    return _IMPLIED | shown == _IMPLIED | listed or shown == portable_schema(listed)

"""What a person does to calls: deciding or resolving one, switching a tool, erasing a session.

Each is carried out and logged even if the request that asked for it has gone.
"""

import asyncio
import logging
from functools import partial
from itertools import starmap

from msgspec.structs import replace

from toolkernel import (
    Decision,
    DeletedSession,
    Effect,
    Erasure,
    Refusal,
    RefusedError,
    Resolution,
    ToolSwitch,
)
from toolkernel._shared.text import capped
from toolkernel_server.calls import steps
from toolkernel_server.calls.records import CallRecord
from toolkernel_server.calls.request import CallKey
from toolkernel_server.calls.status import Status, found_success
from toolkernel_server.errors import StoreError, not_recorded
from toolkernel_server.kernel.registry import Registry
from toolkernel_server.kernel.runtime import Runtime
from toolkernel_server.store.switches import SwitchKey
from toolkernel_server.units import KIB

_log = logging.getLogger("toolkernel")


class OperatorActions:
    def __init__(self, runtime: Runtime, registry: Registry) -> None:
        self._runtime = runtime
        self._store = runtime.store
        self._write = runtime.writer.try_once
        self._detached = registry.run_detached_task
        self._runners = registry.runners

    async def decide(self, key: CallKey, decision: Decision, by: str, reason: str) -> CallRecord:
        return await self._detached(self._decide(key, decision, by, capped(reason, KIB)))

    async def resolve(self, key: CallKey, resolution: Resolution) -> CallRecord:
        return await self._detached(self._resolve(key, resolution))

    async def switch(self, key: SwitchKey, switch: ToolSwitch) -> ToolSwitch | None:
        """Return the switch that stands, which is an earlier one if this one changes nothing."""
        return await self._detached(self._switch(key, switch))

    async def erase(self, scope: str, session_id: str, erasure: Erasure) -> DeletedSession:
        return await self._detached(self._erase(scope, session_id, erasure))

    async def finish_erasures(self) -> None:
        """Finish those that a server left, or that had no room. This raises StoreError."""
        await asyncio.gather(*starmap(self._try_to_finish, await self._store.erasures.unfinished()))

    async def _try_to_finish(self, scope: str, session_id: str) -> None:
        try:
            await self._store.erasures.finish(scope, session_id)
        except (RefusedError, StoreError) as error:
            _log.warning("the session %r in %r is not erased yet: %s", session_id, scope, error)

    async def _decide(self, key: CallKey, decision: Decision, by: str, reason: str) -> CallRecord:
        if not (record := await self._store.get(key)):
            raise not_recorded(key)
        (status, request), now = record, self._runtime.world.now
        while change := steps.record_decision(status, decision, by, reason, now()):
            change.request = request
            conflicts = await self._write(partial(self._store.write, [change], notify_owner=True))
            status = await self._status(key) if conflicts else change.status
        if runner := self._runners.get(key):
            # A takeover leaves the revision as it is, so this copy may name the former owner.
            runner.journal.refresh(status if self._store.owns(status) else await self._status(key))
        return CallRecord(status, request)

    async def _status(self, key: CallKey) -> Status:
        if status := await self._store.status(key):
            return status
        raise not_recorded(key)

    async def _resolve(self, key: CallKey, resolution: Resolution) -> CallRecord:
        while record := await self._store.get(key):
            if (change := steps.resolve(record.status, resolution)) is None:
                return record
            await self._check_output(record, resolution)
            change.request = record.request
            if not await self._write(partial(self._store.write, [change])):
                found = "acted" if resolution.effect is Effect.APPLIED else "did not act"
                by = resolution.resolved_by
                _log.info("%r has recorded that %s in the scope %r %s", by, key, key.scope, found)
                return CallRecord(change.status, record.request)
        raise not_recorded(key)

    async def _check_output(self, record: CallRecord, resolution: Resolution) -> None:
        """Refuse an output that the policy would have withheld if the tool had returned it."""
        policy = self._runtime.toolset.guards.policy
        if not (resolution.output_json and policy.checks_outputs):
            return
        result = found_success(resolution.output_json)
        if (instead := await policy.after(record.request, result)) and instead.error:
            raise RefusedError(Refusal.PERMISSION_DENIED, instead.error.message)

    async def _switch(self, key: SwitchKey, switch: ToolSwitch) -> ToolSwitch | None:
        stored = await self._write(partial(self._store.switches.put, key, switch))
        if stored:
            self._runtime.switches.learn(*key, stored)
        if stored is switch:
            verb = "disabled" if switch.disabled else "enabled"
            where = f"the scope {key.scope!r}" if key.scope else "every scope"
            _log.info("%r has %s the tool %r in %s", switch.switched_by, verb, key.tool_name, where)
        return stored

    async def _erase(self, scope: str, session_id: str, erasure: Erasure) -> DeletedSession:
        erasures = self._store.erasures
        if not (counts := await self._write(partial(erasures.begin, scope, session_id, erasure))):
            message = f"the session {session_id!r} has unfinished calls or runs; cancel them first"
            raise RefusedError(Refusal.FAILED_PRECONDITION, message)
        _log.info("%r erases the session %r in the scope %r", erasure.erased_by, session_id, scope)
        await self._runtime.toolset.end_session(scope, session_id)
        is_clean = await self._write(partial(erasures.finish, scope, session_id))
        return replace(counts, needs_vacuum=not is_clean)

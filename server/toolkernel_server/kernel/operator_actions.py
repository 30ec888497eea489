"""An operator's durable actions: resolving a call, switching a tool, and erasing a session.

Each is carried out and logged even if the request that asked for it has gone.
"""

import logging
from functools import partial

from msgspec.structs import replace

from toolkernel import (
    DeletedSession,
    Effect,
    Erasure,
    Refusal,
    RefusedError,
    Resolution,
    ToolSwitch,
)
from toolkernel_server.calls import states
from toolkernel_server.calls.records import CallKey, CallRecord, result_of
from toolkernel_server.errors import not_recorded
from toolkernel_server.kernel.registry import ActiveCalls
from toolkernel_server.kernel.runtime import Runtime
from toolkernel_server.store.operating import SwitchKey

_log = logging.getLogger("toolkernel")


class Operating:
    def __init__(self, runtime: Runtime, active: ActiveCalls) -> None:
        self._runtime = runtime
        self._store = runtime.store
        self._write = runtime.writer.try_once
        self._detached = active.run_detached_task

    async def resolve(self, key: CallKey, resolution: Resolution) -> CallRecord:
        return await self._detached(self._resolve(key, resolution))

    async def switch(self, key: SwitchKey, switch: ToolSwitch) -> ToolSwitch | None:
        """Return the switch that stands, which is an earlier one if this one changes nothing."""
        return await self._detached(self._switch(key, switch))

    async def erase(self, scope: str, session_id: str, erasure: Erasure) -> DeletedSession:
        return await self._detached(self._erase(scope, session_id, erasure))

    async def finish_erasures(self) -> None:
        """Finish those that a server left when it stopped. This raises StoreError."""
        for scope, session_id in await self._store.erasures.unfinished():
            await self._store.erasures.finish(scope, session_id)

    async def _resolve(self, key: CallKey, resolution: Resolution) -> CallRecord:
        while record := await self._store.get(key):
            if (change := states.resolve(record, resolution)) is None:
                return record
            await self._check_output(record, resolution)
            if not await self._write(partial(self._store.write, [change])):
                found = "acted" if resolution.effect is Effect.APPLIED else "did not act"
                by = resolution.resolved_by
                _log.info("%r has recorded that %s in the scope %r %s", by, key, key.scope, found)
                return change.record
        raise not_recorded(key)

    async def _check_output(self, record: CallRecord, resolution: Resolution) -> None:
        """Refuse an output that the policy would have withheld if the tool had returned it."""
        policy = self._runtime.admission.guards.policy
        if not (resolution.output_json and policy.checks_outputs):
            return
        if (instead := await policy.after(record, result_of(resolution), False)) and instead.error:
            raise RefusedError(Refusal.PERMISSION_DENIED, instead.error.message)

    async def _switch(self, key: SwitchKey, switch: ToolSwitch) -> ToolSwitch | None:
        stored = await self._write(partial(self._store.switches.put, key, switch))
        if stored:
            self._runtime.admission.switches.learn(key, stored)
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
        await self._runtime.admission.end_session(scope, session_id)
        is_clean = await self._write(partial(erasures.finish, scope, session_id))
        return replace(counts, needs_vacuum=not is_clean)

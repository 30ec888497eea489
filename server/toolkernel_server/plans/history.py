"""Reads what the calls of one task, or of one compensation, may have done.

A resume makes a new call for a task, in the next generation. A call that is in doubt stays so
whatever failures follow it, since a later refusal says nothing of an earlier request. Only a
resolution settles it, or a later call that is known to have acted.

All of this is read from the calls, which are kept as long as their run.
"""

from typing import NamedTuple

from toolkernel import Effect
from toolkernel_server.calls.request import CallKey
from toolkernel_server.calls.status import Status
from toolkernel_server.calls.turns import plan_generation, plan_turns_through
from toolkernel_server.kernel.kernel import Kernel


class History(NamedTuple):
    applied: Status | None
    """This is the last call that is known to have acted, by its result or by a resolution."""
    since: list[Status]
    """These later calls reached the tool and may have acted apart from it. The latest is first."""

    @property
    def unsettled(self) -> list[Status]:
        return [call for call in self.since if call.is_in_doubt and not call.resolution]

    @property
    def unanswered(self) -> list[Status]:
        """Return the calls whose request the next one makes again, under the same idempotency key.

        The latest counts even if it is resolved as not applied, since it may yet land.
        """
        return [call for call in self.since[:1] if call.is_in_doubt] + self.unsettled

    @property
    def resolved_generation(self) -> int:
        """Return the generation of `applied` if a person has resolved it, and otherwise 0."""
        applied = self.applied
        return plan_generation(applied.key.turn) if applied and applied.resolution else 0


async def read_history(kernel: Kernel, latest: CallKey) -> History:
    """Read this generation's call and those before it."""
    since: list[Status] = []
    for turn in plan_turns_through(latest.turn):
        call = await kernel.status(latest._replace(turn=turn))
        if not (call and call.result) or call.result.effect is Effect.NONE:
            continue
        if call.result.effect is Effect.APPLIED:
            return History(call, since)
        if call.resolved_effect is Effect.APPLIED:  # It may have been made again before that.
            key = call.idempotency_key
            return History(call, [later for later in since if later.idempotency_key != key])
        since.append(call)
    return History(None, since)

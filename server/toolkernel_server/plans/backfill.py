"""The part of the migration to format 6 that needs a run's schedule.

Formats 1 to 3 stored no state for a run, and format 1 called a compensation failed for its outcome
alone, whatever its effect. The ledger is a chain of hashes, so such a verdict is corrected by a new
entry.
"""

from collections.abc import Awaitable, Callable

from toolkernel import RefusedError
from toolkernel_server.kernel.kernel import Kernel
from toolkernel_server.plans import entries, resuming
from toolkernel_server.plans.loaded import LoadedRun
from toolkernel_server.store.runs import RunKey, RunStore, chain


async def backfill(
    kernel: Kernel, store: RunStore, load: Callable[[RunKey], Awaitable[LoadedRun]]
) -> None:
    for key in await store.to_backfill():
        try:
            run = await load(key)
        except RefusedError:  # It is being pruned, or its ledger was tampered with.
            await store.backfill(key, "", None, [])
            continue
        plan, misjudged = run.request.plan, await resuming.misjudged_compensations(kernel, run)
        corrections = [
            entries.correction(plan.tasks[n].id, state) for n, state in misjudged.items()
        ]
        for correction in corrections:
            run.schedule.apply(correction)
        appended = chain(key, run.head, corrections, kernel.world.now())
        await store.backfill(key, plan.id, run.schedule.state, appended)

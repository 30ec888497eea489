"""The real kernel, API, plans and SQL, on virtual time, with an in-memory store and fake tools.

Seeds drive it at random (`workload.py`), and the soak's checkers read each history. `make test`
runs 500 seeds and `make sim` 20,000. A failure prints its trace, and a command to repeat it.

A script spells out one order of events, and takes milliseconds however long it sleeps:

    @on_both_stores
    async def test_a_switch_stops_a_call_that_waits_for_its_policy(sim):
        a, acme = await sim.start("a"), sim.tenant()
        a.policy.hold()
        answer = asyncio.create_task(acme.result_of(acme.call("charge")))
        await a.policy.reached()
        await acme.disable(a.client, "charge")
        a.policy.release()
        assert (await answer).error.kind is ErrorKind.DENIED
        await sim.check()

`on_an_exclusive_store` is like SQLite, with one server at a time, and `on_a_shared_store` is like
PostgreSQL. Arguments after `sim` are pytest's. A failing script prints the trace too.

| To | Use |
|---|---|
| Change the config, before a start | `sim.configure(server={"lease": 10})` |
| Add a tool, before a start | `sim.add_tool("name", function, Home.WORKER, idempotent=True)` |
| Start a replica | `a = await sim.start("a", skew=5)`, and after its end `await a.start()` |
| Advance time | `await asyncio.sleep(60)`; `sim.now()` is the true time, and `a.skew` can be set |
| Send any request | `a.client`, an `AsyncClient`; `sim.client_of("rival")` goes to any replica |
| Send one that is checked | `sim.tenant()`, with the tools of `tools.py`; then `sim.check()` |
| Hold a step | `hold()`, `await reached()` and `release()`, on the three gates below |
| ... before a call's policy answers | `a.policy` |
| ... before a commit, or before its answer | `a.commits`, `a.acknowledgements` |
| End a server | `a.crash()`, `await a.drain()` |
| Stop one for a while | `a.freeze()` and `a.thaw()`; `a.cut_off()` and `a.reconnect()` |
| Break something else | `a.kill_workers()`, `a.fill_the_disk()`, `await a.lose_an_answer()` |
| Reload | `await a.reload(upload={"idempotent": True})` |
| Strike in a narrow window | `a.at_the_next("dispatch", a.crash)`, or "commit" or "arrival" |
| See what happened | `sim.history.charges`, `sim.history.reports`, `sim.trace`, `sim.store.sql` |

Unless a script says otherwise, the lease is 3 s, `kill_grace` 0.1 s, `drain_timeout` 0.5 s and
`secrets_timeout` 3 s. Rules and plans cannot have expressions, which need a real process.
"""

from tests.sim.simulation import on_a_shared_store, on_an_exclusive_store, on_both_stores, simulate
from tests.sim.tools import Home

__all__ = ["Home", "on_a_shared_store", "on_an_exclusive_store", "on_both_stores", "simulate"]

"""Puts a simulation together, runs a script in it, and has the soak's checkers read its history."""

import asyncio
import gc
import inspect
import json
import logging
import random
import time
from contextlib import ExitStack
from datetime import UTC, datetime
from functools import cache, wraps
from pathlib import Path
from traceback import format_exception
from unittest.mock import patch

import pytest
from msgspec.structs import replace

from soak.checkers import violations
from soak.history import History
from tests.sim.bank import Bank
from tests.sim.database import Store
from tests.sim.loop import VirtualLoop
from tests.sim.luck import Luck
from tests.sim.network import Link
from tests.sim.replicas import Replica
from tests.sim.tenant import SimTenant
from tests.sim.tools import TOOLS, tool
from tests.sim.trace import Trace
from toolkernel import AsyncClient
from toolkernel_server.config.loading import Config, Settings
from toolkernel_server.config.settings import parse

TENANTS = ("acme", "rival")
_START = datetime(2030, 1, 1, tzinfo=UTC).timestamp()
_ROLES = ["execute", "watch", "approve", "operate"]
_SETTINGS = {
    "server": {"lease": 3, "kill_grace": 0.1, "drain_timeout": 0.5, "workspace_root": "proto"},
    "limits": {"secrets_timeout": 3},
    "tokens": [{"name": name, "token": name, "scope": name, "roles": _ROLES} for name in TENANTS],
}


class Simulation:
    def __init__(self, *, is_shared, seed=0):
        self.is_shared = is_shared
        self.random = random.Random(seed)
        self.luck = Luck()
        self.trace = Trace()
        self.tools = dict(TOOLS)
        self.replicas = {}
        self.is_over = False
        self._loop = asyncio.get_running_loop()
        traits = {name: each.traits for name, each in TOOLS.items()}
        self.history = History(tools=traits, now=self.now, secret="secret-of-the-simulation")
        self.history.dispatches, self.history.replies = {}, set()
        self._tables = _SETTINGS
        self.configure()
        self.store = Store(self)
        self.bank = Bank(self)
        self._tenants = {}

    def now(self):
        """Return the true time, in seconds since 1970. A replica's clock may differ."""
        return round(_START + self._loop.time(), 6)

    def configure(self, **tables):
        """Change keys of the config, as in `limits={"secrets_timeout": 9}`, for later starts."""
        for name, new in tables.items():
            is_a_table = isinstance(new, dict)
            self._tables = self._tables | {
                name: self._tables.get(name, {}) | new if is_a_table else new
            }
        self._config = _parsed(json.dumps(self._tables))
        self.lease = self._config.settings.server.lease
        self.history.lease = self.lease if self.is_shared else None
        self.history.secrets_timeout = self._config.settings.limits.secrets_timeout

    def config(self, executor):
        return self._config.with_executor({"kind": "tests.sim.tools:create", "executor": executor})

    def add_tool(self, name, function, *home, **settings):
        """Add a tool for later starts and reloads. See `tools.tool` for the arguments."""
        self.tools[name] = tool(function, *home, **settings)
        self.history.tools[name] = self.tools[name].traits

    async def start(self, name="a", *, skew=0):
        self.replicas[name] = Replica(self, name, skew)
        return await self.replicas[name].start()

    def client_of(self, tenant, pick=None):
        """Without `pick`, each try goes to any replica that is up, as through a load balancer."""
        link = Link(self, tenant, pick or self._any_replica)
        return AsyncClient(reconnect_timeout=3600, _transport=link)

    def tenant(self, name="acme"):
        """Return a tenant whose requests go into the history. It watches its log from now on."""
        if name not in self._tenants:
            self._tenants[name] = SimTenant(self, name)
        return self._tenants[name]

    async def violations(self):
        """End the history, and return what the checkers find in it. A replica must be up."""
        await self.bank.await_stragglers()
        for tenant in self._tenants.values():
            await tenant.finish()
        history, skews = self.history, [each.skew for each in self.replicas.values()]
        history.skew = max(skews) - min(skews)
        for logs in (history.stored, history.watched):
            for tenant, events in logs.items():
                logs[tenant] = [self._at_its_commit(tenant, event) for event in events]
        if history.secret.encode() in self.store.sql.serialize():
            history.places_with_secret.append("the store")
        if history.secret in str(self.trace):
            history.places_with_secret.append("the log")
        errors = ("".join(format_exception(error)) for error in self._loop.unheard_errors())
        history.errors += (f"a server met {each}" for each in (*self.trace.exceptions, *errors))
        return [f"{name}: {each}" for name, some in violations(history).items() for each in some]

    async def check(self):
        found = await self.violations()
        assert not found, "\n".join(found)

    def _at_its_commit(self, tenant, event):
        """The checkers need one clock, and an event's own time is by its writer's."""
        at = self.store.committed_at[tenant, event.sequence]
        return replace(event, timestamp=datetime.fromtimestamp(at, UTC))

    def _any_replica(self):
        replicas = list(self.replicas.values())
        return self.random.choice([each for each in replicas if each.is_up] or replicas)


@cache
def _parsed(tables):
    return Config(parse(Settings, json.loads(tables)), Path(__file__).parents[2])


def simulate(script, *, is_shared, seed=0, time_limit=600):
    """Return what `await script(sim)` returns. An exception gets the trace as a note."""
    loop, logger = VirtualLoop(time_limit), logging.getLogger("toolkernel")

    async def set_up():
        return Simulation(is_shared=is_shared, seed=seed)

    with ExitStack() as stack:
        # The client paces its tries by the monotonic clock and by `random`.
        stack.enter_context(patch.object(time, "monotonic", loop.time))
        stack.callback(random.setstate, random.getstate())
        random.seed(seed)
        if gc.isenabled():  # A collection closes abandoned generators, at a time of its own choice.
            stack.callback(gc.enable)
            gc.disable()
        sim = loop.run_until_complete(set_up())
        stack.callback(sim.store.sql.close)
        stack.enter_context(patch.multiple(logger, handlers=[sim.trace], propagate=False))
        loop.set_exception_handler(
            lambda _, context: logger.error(context["message"], exc_info=context.get("exception"))
        )
        stack.callback(loop.wind_up)
        try:
            return loop.run_until_complete(script(sim))
        except BaseException as error:
            error.add_note(str(sim.trace))
            raise
        finally:
            sim.is_over = True


def _on_stores(**stores):
    def decorate(script):
        @wraps(script)
        def test(*, is_shared, **fixtures):
            simulate(lambda sim: script(sim, **fixtures), is_shared=is_shared)

        _, *fixtures = inspect.signature(script).parameters.values()
        own = inspect.Parameter("is_shared", inspect.Parameter.KEYWORD_ONLY)
        del test.__wrapped__  # pytest would take it for a coroutine function.
        test.__signature__ = inspect.Signature([*fixtures, own])
        return pytest.mark.parametrize("is_shared", stores.values(), ids=list(stores))(test)

    return decorate


on_an_exclusive_store = _on_stores(exclusive=False)
on_a_shared_store = _on_stores(shared=True)
on_both_stores = _on_stores(exclusive=False, shared=True)

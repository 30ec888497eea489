"""A replica, the servers that it is one after another, and all that can be done to them."""

import asyncio
import math
import random
from datetime import UTC, datetime

from soak.history import Fault, FaultKind
from tests.sim.database import SimDatabase
from tests.sim.leases import Membership
from tests.sim.loop import Gate, Process
from tests.sim.tools import Executor
from toolkernel import UnavailableError
from toolkernel_server.api.dispatch import Api
from toolkernel_server.assembly import open_kernel
from toolkernel_server.auth.authentication import Authenticator
from toolkernel_server.errors import StoreError
from toolkernel_server.policy.protocol import PolicyDecision
from toolkernel_server.world import World


class _World(World):
    def __init__(self, sim, replica):
        super().__init__(random.Random(sim.random.getrandbits(64)))
        self._sim = sim
        self._replica = replica
        self.monotonic = asyncio.get_running_loop().time

    def now(self):
        return datetime.fromtimestamp(self._sim.now() + self._replica.skew, UTC)

    def thread_time(self):
        return 0


class Server(Process):
    """One life of a replica. It goes through the steps of `serving/server.py`."""

    def __init__(self, sim, replica):
        super().__init__()
        self.name, self.replica = replica.name, replica
        self.pid = len(sim.history.servers) + 1
        sim.history.servers[self.pid] = self.name
        self.api = self.running = None
        self.connections = []
        self.children = []
        """These processes of its tools die with it."""
        self.world = _World(sim, replica)
        self.database = SimDatabase(sim, replica, self.world)
        self.signalled, self.started, self.exited = (asyncio.Event() for _ in range(3))
        self._sim = sim
        self.spawn(self._live())

    def config(self):
        return self._sim.config(Executor(self._sim, self, self.replica.tool_settings))

    def kill(self):
        self._hang_up()
        super().kill()
        for child in self.children:
            child.kill()
        self.exited.set()
        self.started.set()

    def run_on_a_thread(self, job):
        return self.database.round_trip(job)

    async def _live(self):
        sim, config, began = self._sim, self.config(), self._sim.now()
        membership = sim.is_shared and Membership(sim, self.replica, self, self.database)
        try:
            async with open_kernel(
                config, policy=self._policy, world=self.world, database=self.database
            ) as running:
                if membership:
                    membership.listeners = running.replica_listeners
                await self._serve(running, config)
                if membership:
                    membership.leave()
        except StoreError:  # A server exits if it cannot take over what was left.
            self.replica.note_failed_start(began)
        finally:
            self.kill()

    async def _serve(self, running, config):
        await running.start()
        authenticator = Authenticator(config.settings, config.base_dir)
        self.api = Api(running.kernel, running.runs, running.views, authenticator)
        self.running = running
        self.started.set()
        await self.signalled.wait()
        draining = asyncio.ensure_future(running.drain())
        await asyncio.wait([draining], timeout=config.settings.server.drain_timeout)
        draining.cancel()
        await running.runs.supervisor.stop()
        await running.kernel.close()
        self._hang_up()

    async def _policy(self, query):
        if query.phase == "pre":
            await self.replica.policy.passed()
            await asyncio.sleep(self._sim.luck.policy_delay())
            if self._sim.tools[query.tool].traits.needs_approval:
                return PolicyDecision("approve", "it moves money")
        return PolicyDecision()

    def _hang_up(self):
        self.api = None
        for messages in self.connections:
            messages.put_nowait(UnavailableError("the connection has closed"))


class Replica:
    """Each fault is written into the history, for as long as it can cut an attempt short."""

    def __init__(self, sim, name, skew):
        self.name = name
        self.skew = skew
        """Its time of day is this many seconds ahead."""
        self.server = None
        self.client = sim.client_of("acme", lambda: self)
        self.policy, self.commits, self.acknowledgements = Gate(), Gate(), Gate()
        self.tool_settings = {}
        self._sim = sim
        self._triggers = []
        self._open_faults = []
        self._mended_at = 0.0

    @property
    def is_up(self):
        return bool(self.server and not self.server.is_dead)

    async def start(self):
        assert not self.is_up
        assert self._sim.is_shared or not any(each.is_up for each in self._sim.replicas.values())
        self.server = server = Server(self._sim, self)
        self._say(f"starts, with epoch {server.database.epoch}")
        await server.started.wait()
        return self

    def crash(self):
        self._begin(FaultKind.KILL_SERVER, "is killed")
        self.server.kill()
        self._end_faults()

    async def drain(self):
        """Send it SIGTERM, and return once it has exited."""
        self._begin(FaultKind.RESTART_SERVER, "is sent SIGTERM")
        self.server.signalled.set()
        await self.server.exited.wait()
        self._say("has exited")
        self._end_faults()

    def freeze(self, *, with_workers=False):
        self._begin(FaultKind.FREEZE, "is frozen" + (" with its workers" if with_workers else ""))
        for process in (self.server, *(self.server.children if with_workers else ())):
            process.freeze()

    def thaw(self):
        self._mend("is thawed")
        for process in (*self.server.children, self.server):
            process.thaw()

    def cut_off(self, *, is_refused=False):
        """Part it from its database, which then hangs, or else refuses every connection."""
        self._begin(FaultKind.CUT_OFF_DATABASE, "is cut off from its database")
        if is_refused:
            self.server.database.refusal = "connection refused"
        else:
            self.server.database.link.hold()

    async def lose_an_answer(self):
        """Its next commit is made, and its connection breaks for longer than its lease."""
        server, database = self.server, self.server.database
        self._begin(FaultKind.CUT_OFF_DATABASE, "will not hear of its next commit")
        database.loses_the_next_answer = True
        await asyncio.sleep(self._sim.lease / 2)
        database.loses_the_next_answer = False
        while database.link.is_held and self._sim.store.has_owner(database.epoch):
            await asyncio.sleep(self._sim.lease / 4)
            self._sim.store.reap()
        if server is self.server:
            self.reconnect()

    def reconnect(self):
        self._mend("reaches its database again")
        self.server.database.refusal = ""
        self.server.database.link.release()

    def fill_the_disk(self, *, is_full=True):
        self._say("has a full disk" if is_full else "has room on its disk")
        self.server.database.is_full = is_full

    def kill_workers(self):
        now = self._sim.now()
        self._say("has its workers killed")
        self._sim.history.faults.append(Fault(FaultKind.KILL_WORKER, now, now, now, self.name))
        for child in self.server.children:
            if child.is_a_worker:
                child.kill()

    async def reload(self, **tool_settings):
        """Each argument has a tool's new settings. They hold for the replica's later lives too."""
        self._say(f"reloads {tool_settings}")
        self.tool_settings = self.tool_settings | tool_settings
        if self.is_up and (running := (server := self.server).running):
            loading = server.spawn(running.toolset.load(server.config()))
            exiting = asyncio.ensure_future(server.exited.wait())
            await asyncio.wait([loading, exiting], return_when=asyncio.FIRST_COMPLETED)

    def at_the_next(self, moment, action):
        """Call `action` in the very step of an "arrival", a "commit" or a "dispatch" to a tool."""
        self._triggers.append((moment, action))

    def notice(self, moment):
        due = [action for awaited, action in self._triggers if awaited == moment]
        self._triggers = [each for each in self._triggers if each[0] != moment]
        for action in due:
            action()

    def note_renewal(self, sent_at):
        if sent_at >= self._mended_at and not self.server.signalled.is_set():
            self._end_faults()

    def note_failed_start(self, began):
        self._say("exits, because its store has failed as it started")
        now = self._sim.now()
        self._sim.history.faults.append(Fault(FaultKind.RESTART_SERVER, began, now, now, self.name))

    def _begin(self, kind, what):
        self._say(what)
        self._mended_at = math.inf
        faults = self._sim.history.faults
        self._open_faults.append(len(faults))
        faults.append(Fault(kind, self._sim.now(), math.inf, math.inf, self.name))

    def _mend(self, what):
        self._say(what)
        self._mended_at = asyncio.get_running_loop().time()
        if not self._sim.is_shared and not self.server.signalled.is_set():
            self._end_faults()

    def _end_faults(self):
        faults, now = self._sim.history.faults, self._sim.now()
        while self._open_faults:
            place = self._open_faults.pop()
            faults[place] = faults[place]._replace(ended=now, recovered=now)

    def _say(self, what):
        self._sim.trace.add(self.name, what)

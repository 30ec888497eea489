"""A replica's lease on virtual time. It mirrors `store/postgres/membership.py`, and its fractions.

The real one polls for other replicas' commits. This one is told of each, after as long as a poll
could take, which costs nothing while the store is idle.
"""

import asyncio
import math
from contextlib import suppress

from toolkernel_server.errors import StoreError
from toolkernel_server.store.postgres import membership as real


class Membership:
    def __init__(self, sim, replica, process, database):
        """The database has just registered its epoch."""
        self.database = database
        self.listeners = []
        self._sim = sim
        self._replica = replica
        self._process = process
        self._loop = asyncio.get_running_loop()
        self._renewed_at = self._connected_at = self._loop.time()
        self._news = None
        """It says whether what the next poll finds is urgent, or is None if there is nothing."""
        self._doubt_timer = self._loop.call_later(self._until_doubt(), self._judge_lease)
        self._renewing = self._loop.create_task(self._keep_the_lease())
        sim.store.members.append(self)

    def leave(self):
        self._renewing.cancel()
        self._doubt_timer.cancel()
        self._sim.store.members.remove(self)

    def hear(self, *, is_urgent):
        if self._news is None and not self._process.is_dead:
            self._process.call_later(self._sim.luck.poll_delay(real._POLL_EVERY), self._poll)
        self._news = bool(self._news) or (is_urgent and not self._sim.luck.loses_a_notice())

    def _poll(self):
        is_urgent, self._news = self._news, None
        if not (self.database.link.is_held or self.database.refusal):
            self._tell(is_urgent)

    def _tell(self, is_urgent):
        for listener in self.listeners:
            listener.on_other_writes(is_urgent=is_urgent)

    async def _keep_the_lease(self):
        lease = self._sim.lease
        while True:
            with suppress(StoreError):
                await asyncio.sleep(
                    self._renewed_at + lease * real._RENEW_EVERY - self._loop.time()
                )
                await self._renew()
                self._tell(is_urgent=True)
                continue
            await asyncio.sleep(real._RECONNECT_EVERY)
            self._connected_at = self._loop.time()

    async def _renew(self):
        sent_at = self._loop.time()
        if not await self._ask(self._renew_and_reap):
            self._renewed_at = -math.inf
            self._sim.trace.add(self._replica.name, "learns that its lease has ended")
            for listener in self.listeners:
                await listener.lease_lost()
            sent_at = self._loop.time()
            self.database.epoch = await self._ask(self._sim.store.register)
        self._renewed_at = sent_at
        self._judge_lease()

    def _ask(self, job):
        return self.database.round_trip(lambda: self.database.read(lambda _: job()))

    def _renew_and_reap(self):
        is_renewed = self._sim.store.renew(self.database.epoch)
        if self._loop.time() - self._connected_at > self._sim.lease * real._REAP_AFTER_CONNECTED:
            self._sim.store.reap()
        return is_renewed

    def _until_doubt(self):
        return self._renewed_at + self._sim.lease * real._DOUBT_AFTER - self._loop.time()

    def _judge_lease(self):
        self._doubt_timer.cancel()
        if (left := self._until_doubt()) <= 0:
            self._sim.trace.add(self._replica.name, "doubts its lease")
            for listener in self.listeners:
                listener.lease_in_doubt(self._sim.lease * real._GRACE_WHEN_IN_DOUBT)
            return
        self._doubt_timer = self._loop.call_later(left, self._judge_lease)
        for listener in self.listeners:
            listener.lease_renewed()
        self._replica.note_renewal(self._renewed_at)

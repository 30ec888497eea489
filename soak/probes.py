"""Times a quiet tenant's calls, and measures how much of each delay is the machine's.

A busy machine delays a probe in three ways that the server cannot help. The server's event loop
waits for a processor, a sync waits for the disk, and the harness is late to send or to read. Each
is measured while the probe is out, and subtracted. What remains is time in which the server ran or
chose to wait, so a server that blocks its event loop, or queues the probe behind another tenant's
work, is still caught on a busy machine.
"""

import asyncio
import heapq
import json
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from soak.history import Fault, FaultKind, History, Probe
from soak.replicas import Replica
from soak.tenant import Tenant
from toolkernel import AsyncClient

_INTERVAL = 0.05
_SHORTEST_STALL = 0.02
# A probe waits for a commit that is under way, and then for its own two. It cannot suffer every
# stall of the reference during a long wait, so only this many of them count.
_STALLS_PER_PROBE = 3
# A probe needs about as many turns of the server's event loop as this many trivial requests.
_REPLIES_PER_PROBE = 6


class Prober:
    def __init__(
        self, tenant: Tenant, replicas: Sequence[Replica], directory: Path, history: History
    ) -> None:
        self.stopping = False
        self._tenant = tenant
        self._replicas = replicas
        self._reference_file = directory / "reference"
        self._history = history
        self._stalls: list[tuple[float, float]] = []
        self._timings: list[Probe] = []
        self._last_sent = [0.0] * len(replicas)
        """For each replica, this is when the latest probe that has been answered was sent."""

    async def run(self) -> None:
        """Probe until `stopping` is set, and then add the probes to the history."""
        await asyncio.gather(
            self._time_the_reference(), *map(self._probe, range(len(self._replicas)))
        )
        for sent, answered, run_queue_wait, replica in self._timings:
            overlaps = (max(0, min(answered, end) - max(sent, at)) for at, end in self._stalls)
            stalled = sum(heapq.nlargest(_STALLS_PER_PROBE, overlaps))
            self._history.probes.append(Probe(sent, answered, run_queue_wait + stalled, replica))

    async def await_recovery(self) -> None:
        """Return when each replica has carried out a call that was sent after this moment."""
        now = time.time()
        while min(self._last_sent) < now:
            await asyncio.sleep(0.01)

    async def _probe(self, index: int) -> None:
        client = self._tenant.clients[index]
        while not self.stopping:
            pid, slowest_reply = self._replicas[index].process.pid, 0.0
            waited_before, sent = _run_queue_wait(pid), time.time()
            async with asyncio.TaskGroup() as group:
                answer = group.create_task(self._call(client))
                while not (await asyncio.wait([answer], timeout=_INTERVAL))[0]:
                    asked = time.time()
                    await client.list_tools()
                    slowest_reply = max(slowest_reply, time.time() - asked)
            # An event loop that answers trivial requests is not starved, however long it has
            # waited for a processor in all.
            waited = min(_run_queue_wait(pid) - waited_before, slowest_reply * _REPLIES_PER_PROBE)
            name = self._replicas[index].name
            self._timings.append(Probe(sent, answer.result(), max(0, waited), name))
            self._last_sent[index] = sent
            await asyncio.sleep(_INTERVAL)

    async def _call(self, client: AsyncClient) -> float:
        """Return the time of the answer."""
        call = self._tenant.call("charge")
        # A rule loops over the script, and a long one keeps the server from doing that inline.
        input = call.input | {"script": call.input["script"] * 100}
        await self._tenant.send(client, [replace(call, input_json=json.dumps(input))])
        return time.time()

    async def _time_the_reference(self) -> None:
        """The reference is the least that a call needs: a turn of our event loop, and a sync."""
        with self._reference_file.open("wb", buffering=0) as file:
            while not self.stopping:
                due = time.time() + _INTERVAL
                await asyncio.sleep(_INTERVAL)
                os.pwrite(file.fileno(), b".", 0)
                await asyncio.to_thread(os.fsync, file)
                if (now := time.time()) - due > _SHORTEST_STALL:
                    self._stalls.append((due, now))
                if self._history.lease and now - due > self._history.lease / 2:
                    self._history.faults.append(Fault(FaultKind.STALL, due, now + 1, now + 1))


def _run_queue_wait(pid: int) -> float:
    """Return how many seconds a server's main thread has been ready to run without a processor.

    Its other threads do not count, because the noisy tenant's own work makes those wait.
    """
    with suppress(FileNotFoundError, ProcessLookupError):  # The server may have exited.
        return int(Path(f"/proc/{pid}/schedstat").read_bytes().split()[1]) / 1e9
    return 0

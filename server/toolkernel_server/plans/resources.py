"""What all of a server's runs share, so that their cost does not grow with their number."""

from typing import NamedTuple

from cachetools import LRUCache

from toolkernel_server.concurrency.gates import Gate
from toolkernel_server.concurrency.pacing import Pacer
from toolkernel_server.plans import jobs
from toolkernel_server.policy.evaluators import Evaluators
from toolkernel_server.processes.spawner import Spawner
from toolkernel_server.units import MIB
from toolkernel_server.world import World

_MAX_CACHED_OUTPUT_BYTES = 16 * MIB
_CACHE_ENTRY_BYTES = 400


class Output(NamedTuple):
    """A task's output, as an evaluator is sent it."""

    json: str
    artifact_id: str
    """Set instead of `json` when the output is too large to be in its result."""
    masked_call: bytes
    """The call's request, if it has anything to mask."""
    size: int

    @property
    def bytes_held(self) -> int:
        return len(self.json) + len(self.masked_call)


class Resources:
    def __init__(self, spawner: Spawner, world: World) -> None:
        self.evaluators = Evaluators(spawner, jobs.__name__)
        self.pacer = Pacer(world)
        """It is not the kernel's pacer, so that a large call never waits behind a large plan."""
        self.outputs = LRUCache[tuple[object, int], Output](
            _MAX_CACHED_OUTPUT_BYTES, lambda output: output.bytes_held + _CACHE_ENTRY_BYTES
        )
        self.large_inputs = Gate(4, per_scope=1)
        """Held while an input is on its way from the ledger to the kernel."""

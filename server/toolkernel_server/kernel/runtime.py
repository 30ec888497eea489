"""What every call of one kernel shares."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from toolkernel_server.calls.packaging import Packaging
from toolkernel_server.calls.status import Status
from toolkernel_server.catalog.tools import Catalog
from toolkernel_server.catalog.toolset import Toolset
from toolkernel_server.concurrency.gates import Budget, Gate
from toolkernel_server.concurrency.pacing import Pacer
from toolkernel_server.config.settings import Limits
from toolkernel_server.kernel.admission import Admission
from toolkernel_server.kernel.observer import Observer
from toolkernel_server.kernel.secrets_budget import SecretsBudget
from toolkernel_server.kernel.switches import Switches
from toolkernel_server.kernel.workspaces import Workspaces
from toolkernel_server.store.protocol import Store
from toolkernel_server.store.writer import RetryingWriter
from toolkernel_server.units import MIB
from toolkernel_server.world import World

Follower = Callable[[Status, bool], None]
"""It is called at each step of an approval, and with True when this server is done with a call."""


@dataclass(slots=True, kw_only=True)
class Runtime:
    loop: asyncio.AbstractEventLoop
    world: World
    store: Store
    writer: RetryingWriter
    toolset: Toolset
    catalog: Catalog
    admission: Admission
    switches: Switches
    workspaces: Workspaces
    observer: Observer | None
    limits: Limits
    packaging: Packaging
    kill_grace: float
    pacer: Pacer
    follow: Callable[[Status, Follower], Callable[[], object]]
    """This is `Waiting.follow`."""
    draining: bool = False
    secrets_budget: SecretsBudget = field(default_factory=SecretsBudget)
    running_bytes: WeakValueDictionary[tuple[Gate, ...], Budget] = field(
        default_factory=WeakValueDictionary
    )
    """A large call takes its size from the budget of its tool's gates. See `Slots._gates`."""
    session_gates: WeakValueDictionary[tuple[str, ...], Gate] = field(
        default_factory=WeakValueDictionary
    )
    """Each lets one call at a time into a session's own process."""
    loading_bytes: Budget = field(default_factory=lambda: Budget(16 * MIB))
    """A request takes its size from this while it is read from the store."""

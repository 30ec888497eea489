"""What every call of one kernel shares."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass, field
from weakref import WeakValueDictionary

from toolkernel_server.concurrency.gates import Budget, Gate
from toolkernel_server.concurrency.pacing import Pacer
from toolkernel_server.config.settings import Limits
from toolkernel_server.kernel.admission import Admission
from toolkernel_server.kernel.observer import Observer
from toolkernel_server.kernel.secrets_budget import SecretsBudget
from toolkernel_server.store.protocol import Store
from toolkernel_server.store.writer import RetryingWriter
from toolkernel_server.units import MIB


@dataclass(slots=True, kw_only=True)
class Runtime:
    loop: asyncio.AbstractEventLoop
    store: Store
    writer: RetryingWriter
    admission: Admission
    observer: Observer | None
    limits: Limits
    kill_grace: float
    draining: bool = False
    pacer: Pacer = field(default_factory=Pacer)
    secrets_budget: SecretsBudget = field(default_factory=SecretsBudget)
    running_bytes: defaultdict[tuple[Gate, ...], Budget] = field(
        default_factory=lambda: defaultdict(lambda: Budget(128 * MIB))
    )
    """A large call takes its size from the budget of its tool's gates. See `Slots._gates`."""
    session_gates: WeakValueDictionary[tuple[str, ...], Gate] = field(
        default_factory=WeakValueDictionary
    )
    """Each lets one call at a time into a session's own process."""
    loading_bytes: Budget = field(default_factory=lambda: Budget(16 * MIB))
    """A large call that is waiting takes its size from this, to be read whole for one commit."""

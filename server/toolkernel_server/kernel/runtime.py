"""What every call of one kernel shares."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from toolkernel_server.executors.protocol import Hook
from toolkernel_server.kernel.admission import Admission
from toolkernel_server.kernel.journal import Journal
from toolkernel_server.kernel.observer import Observer
from toolkernel_server.model.settings import Limits
from toolkernel_server.store.protocol import Store


@dataclass(slots=True, kw_only=True)
class Runtime:
    loop: asyncio.AbstractEventLoop
    store: Store
    journal: Journal
    admission: Admission
    hooks: Sequence[Hook]
    observer: Observer | None
    limits: Limits
    kill_grace: float
    draining: bool = False

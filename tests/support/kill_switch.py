"""Loaded as a hook, it kills its own server at the ledger entry in the file `kill_at`."""

import os
import signal
from pathlib import Path

from toolkernel_server.store.sql.runs import SqlRunStore

append = SqlRunStore.append


async def append_and_die(self, key, entries, *rest):
    when, position = Path("kill_at").read_text().split()
    is_due = entries[-1].public.index >= int(position) and not Path("killed").exists()
    appended = None if is_due and when == "before" else await append(self, key, entries, *rest)
    if is_due:
        Path("killed").write_text(str(entries[-1].public.index))
        os.kill(os.getpid(), signal.SIGKILL)
    return appended


SqlRunStore.append = append_and_die


async def hook(call, context, proceed):
    return await proceed()

"""Takes note that the store has been restored from a backup, and so is behind the world.

What was unfinished in the backup may since have run, or been cancelled, and watchers hold cursors
for events that the store has lost. So every scope's log starts anew, beyond any sequence that was
ever given out. A cursor from before that is out of range, and an unfinished call from before it is
ended as unknown by the server that takes it over. Runs are stopped in their ledgers.
"""

from toolkernel._shared.times import from_microseconds
from toolkernel_server.store.runs import RunKey, restore_entry
from toolkernel_server.store.sql import runs
from toolkernel_server.store.sql.database import Sql
from toolkernel_server.store.sql.rows import LOG_START

# No log grows by an event in a microsecond, so the time is past the end of each, even if the same
# backup was restored before. This margin is for a clock that has been set back.
_LEAST_GAP = 10**12


def note_restore(sql: Sql) -> None:
    [[earlier]] = sql.execute(f"SELECT {LOG_START}")
    sql.execute("INSERT INTO restores VALUES (?)", (max(sql.clock.began, earlier + _LEAST_GAP),))
    now = from_microseconds(sql.clock.began)
    for key in sql.execute("SELECT scope, run_id FROM runs WHERE finished = 0").fetchall():
        runs.append_unowned(sql, RunKey(*key), restore_entry(), now)

-- Whether the call was lost or timed out with its effect in doubt, and nobody has resolved it.
ALTER TABLE calls ADD COLUMN unresolved INTEGER NOT NULL DEFAULT 0;
-- A result's JSON begins with its outcome and its effect.
UPDATE calls SET unresolved = 1
WHERE state IN ('lost', 'timed_out')
    AND instr(substr(result, 1, 48), CAST('"effect":"possible"' AS BLOB)) > 0;
CREATE INDEX calls_unresolved ON calls (scope, position) WHERE unresolved = 1;

-- Pruning keeps a resolved call until it reaches this event.
CREATE INDEX events_of_resolutions ON events (scope, session_id, turn, id)
WHERE kind = 'call_resolved';

ALTER TABLE runs ADD COLUMN created_at INTEGER NOT NULL DEFAULT 0;
ALTER TABLE runs ADD COLUMN state TEXT;    -- with plan_id, NULL for a run of an earlier format
ALTER TABLE runs ADD COLUMN plan_id BLOB;  -- in UTF-8
ALTER TABLE runs ADD COLUMN erasure BLOB;
UPDATE runs SET created_at = coalesce(
    (SELECT at FROM ledger WHERE (scope, run_id, position) = (runs.scope, runs.run_id, 1)), 0);
CREATE INDEX runs_by_creation ON runs (scope, created_at, run_id);
CREATE INDEX runs_by_session ON runs (scope, session_id, created_at, run_id);

-- The last time that each tool was switched off or on.
CREATE TABLE tool_switches (
    tool_name TEXT NOT NULL,
    scope     TEXT NOT NULL,  -- empty for every scope
    disabled  INTEGER NOT NULL,
    switch    BLOB NOT NULL,
    PRIMARY KEY (tool_name, scope)
) WITHOUT ROWID;

-- The sessions whose erasure has begun and is not finished.
CREATE TABLE erasures (
    scope      TEXT NOT NULL,
    session_id TEXT NOT NULL,
    progress   BLOB NOT NULL,
    PRIMARY KEY (scope, session_id)
) WITHOUT ROWID;

CREATE TABLE webhooks (
    scope     TEXT NOT NULL,
    id        TEXT NOT NULL,     -- a hash of its URL, which may hold a secret
    owner     INTEGER NOT NULL,  -- the epoch of the server that posts its events
    delivered INTEGER NOT NULL,  -- the sequence up to which they have been posted
    PRIMARY KEY (scope, id)
) WITHOUT ROWID;

-- Times are microseconds since 1970, UTC. Columns of type BLOB hold JSON, unless they say otherwise.

-- The servers that are alive. What is unfinished and has no owner here is there to be taken over.
CREATE TABLE owners (
    epoch      INTEGER PRIMARY KEY AUTOINCREMENT,
    expires_at INTEGER NOT NULL
);

CREATE TABLE calls (
    scope         TEXT NOT NULL,
    session_id    TEXT NOT NULL,
    turn          INTEGER NOT NULL,
    id            TEXT NOT NULL,
    position      INTEGER NOT NULL,  -- the sequence of the call's first event
    tool_name     TEXT NOT NULL,
    created_at    INTEGER NOT NULL,
    state         TEXT NOT NULL,
    finished      INTEGER NOT NULL,
    owner         INTEGER NOT NULL,  -- the epoch of the server that works on it
    inherited     INTEGER NOT NULL,  -- whether that is not the one that it was sent to
    revision      INTEGER NOT NULL,  -- every write names the one that it replaces
    cancel_reason TEXT,
    -- The large columns come last, where a query that does not want them never reads them.
    status        BLOB NOT NULL,     -- the call without its input, and its retry bookkeeping
    result        BLOB,
    request       BLOB NOT NULL      -- input, context and terms; never changes
);
CREATE UNIQUE INDEX calls_by_key ON calls (scope, session_id, turn, id);
CREATE INDEX calls_by_position ON calls (scope, position);
CREATE INDEX calls_unfinished ON calls (scope, session_id, position) WHERE finished = 0;

-- An event holds only what its call's row cannot tell later.
CREATE TABLE events (
    scope      TEXT NOT NULL,
    sequence   INTEGER NOT NULL,
    session_id TEXT NOT NULL,
    turn       INTEGER NOT NULL,
    id         TEXT NOT NULL,
    kind       TEXT NOT NULL,
    at         INTEGER NOT NULL,
    state      TEXT NOT NULL,
    attempt    INTEGER NOT NULL,
    approval   INTEGER NOT NULL,  -- whether one had been asked for by then
    note       BLOB NOT NULL,  -- in UTF-8, a progress message or a retry's reason
    fraction   REAL,
    PRIMARY KEY (scope, sequence)
) WITHOUT ROWID;

-- A cursor below its scope's watermark may have lost events. It also keeps sequences rising once
-- every event is pruned.
CREATE TABLE watermarks (
    scope          TEXT PRIMARY KEY,
    pruned_through INTEGER NOT NULL
) WITHOUT ROWID;

-- Cancels that apply to calls which arrive later.
CREATE TABLE cancels (
    scope      TEXT NOT NULL,
    session_id TEXT NOT NULL,
    turn       INTEGER NOT NULL,
    id         TEXT NOT NULL,  -- empty for the whole turn
    reason     TEXT NOT NULL,
    at         INTEGER NOT NULL,
    PRIMARY KEY (scope, session_id, turn, id)
) WITHOUT ROWID;
CREATE INDEX cancels_by_time ON cancels (at);

CREATE TABLE artifact_chunks (
    scope         TEXT NOT NULL,
    artifact_id   TEXT NOT NULL,
    start         INTEGER NOT NULL,
    artifact_size INTEGER NOT NULL,
    session_id    TEXT NOT NULL,
    turn          INTEGER NOT NULL,
    id            TEXT NOT NULL,  -- with the two above, the call that owns it; empty for a model view
    data          BLOB NOT NULL   -- raw bytes
);
CREATE UNIQUE INDEX artifact_chunks_by_place ON artifact_chunks (scope, artifact_id, start);
CREATE INDEX artifact_chunks_by_call ON artifact_chunks (scope, session_id, turn, id);

CREATE TABLE model_views (
    scope       TEXT NOT NULL,
    session_id  TEXT NOT NULL,
    turn        INTEGER NOT NULL,
    part        TEXT NOT NULL,
    at          INTEGER NOT NULL,
    artifact_id TEXT NOT NULL,
    view        BLOB NOT NULL
);
CREATE UNIQUE INDEX model_views_by_key ON model_views (scope, session_id, turn, part);
CREATE INDEX model_views_by_time ON model_views (at);

CREATE TABLE runs (
    scope      TEXT NOT NULL,
    run_id     TEXT NOT NULL,
    session_id TEXT NOT NULL,
    owner      INTEGER NOT NULL,
    finished   INTEGER NOT NULL,
    ended_at   INTEGER,
    size       INTEGER NOT NULL,  -- with the digest, the end of its ledger
    digest     TEXT NOT NULL
);
CREATE UNIQUE INDEX runs_by_key ON runs (scope, run_id);
CREATE INDEX runs_unfinished ON runs (scope) WHERE finished = 0;
CREATE INDEX runs_by_end ON runs (scope, ended_at) WHERE ended_at IS NOT NULL;

-- Apart from `runs`, because a plan can be large and that row is rewritten at every step.
CREATE TABLE run_requests (
    scope   TEXT NOT NULL,
    run_id  TEXT NOT NULL,
    request BLOB NOT NULL
);
CREATE UNIQUE INDEX run_requests_by_key ON run_requests (scope, run_id);

CREATE TABLE ledger (
    scope    TEXT NOT NULL,
    run_id   TEXT NOT NULL,
    position INTEGER NOT NULL,
    type     TEXT NOT NULL,
    at       INTEGER NOT NULL,
    digest   TEXT NOT NULL,
    details  BLOB NOT NULL,
    hidden   BLOB NOT NULL  -- a call's input, if `details` has it masked or leaves it out
);
CREATE UNIQUE INDEX ledger_by_position ON ledger (scope, run_id, position);

CREATE TABLE checkpoints (
    scope      TEXT NOT NULL,
    run_id     TEXT NOT NULL,
    position   INTEGER NOT NULL,
    checkpoint BLOB NOT NULL,
    PRIMARY KEY (scope, run_id, position)
) WITHOUT ROWID;

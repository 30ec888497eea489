-- A call's row now holds its status, with its phase, apart from its request.
-- store/sql/format_6.py moves the old calls over, a batch to a transaction, and drops this table.
ALTER TABLE calls RENAME TO unconverted_calls;
DROP INDEX calls_by_key;
DROP INDEX calls_by_position;
DROP INDEX calls_unfinished;
DROP INDEX calls_unresolved;
DROP INDEX calls_by_id;
DROP INDEX calls_by_tool;
DROP INDEX calls_by_time;
DROP INDEX calls_unsuccessful;
CREATE INDEX unconverted_calls_by_position ON unconverted_calls (scope, position);

CREATE TABLE calls (
    scope         TEXT NOT NULL,
    session_id    TEXT NOT NULL,
    turn          INTEGER NOT NULL,
    id            TEXT NOT NULL,
    position      INTEGER NOT NULL,  -- the sequence of the call's first event
    tool_name     TEXT NOT NULL,
    created_at    INTEGER NOT NULL,
    parent        TEXT,              -- its kind and its id, as in 'run:ID'
    owner         INTEGER NOT NULL,  -- the epoch of the server that works on it
    inherited     INTEGER NOT NULL,  -- whether that is not the one that it was sent to
    state         TEXT NOT NULL,
    finished      INTEGER NOT NULL,
    unresolved    INTEGER NOT NULL,
    revision      INTEGER NOT NULL,  -- every write names the one that it replaces
    kept_from     INTEGER NOT NULL,  -- the time of its last step, by the database's clock
    cancel_reason TEXT,
    first_sibling INTEGER NOT NULL,  -- the positions of the first and the last of the calls that
    last_sibling  INTEGER NOT NULL,  -- one request has recorded
    awaited       INTEGER NOT NULL,  -- whether a caller has waited for its result
    caller_lost   INTEGER NOT NULL,  -- when a caller that waited went away, or 0
    fingerprint   INTEGER NOT NULL,  -- its repeats have the same
    bears_until   INTEGER NOT NULL,  -- until when it may matter to them, or 0
    -- The large columns come last, where a query that does not want them never reads them.
    status        BLOB NOT NULL,
    labels        BLOB NOT NULL,     -- the part of the request that a list shows or filters by
    result        BLOB,
    request       BLOB NOT NULL      -- the rest of it, or nothing if that is in large_requests
);
CREATE UNIQUE INDEX calls_by_key ON calls (scope, session_id, turn, id);
CREATE INDEX calls_by_position ON calls (scope, position);
CREATE INDEX calls_by_parent ON calls (scope, parent, position) WHERE parent IS NOT NULL;
CREATE INDEX calls_unfinished ON calls (scope, session_id, position) WHERE finished = 0;
CREATE INDEX calls_unresolved ON calls (scope, position) WHERE unresolved = 1;
-- store/sql/listing.py explains how these serve the filters of ListCalls. Every position is
-- above 0. The condition only keeps PostgreSQL from using these indexes to look a key up.
CREATE INDEX calls_by_id ON calls (scope, id, position) WHERE position > 0;
CREATE INDEX calls_by_tool ON calls (scope, tool_name, position) WHERE position > 0;
CREATE INDEX calls_by_time ON calls (scope, (position / 65536), created_at, position)
WHERE position > 0;
CREATE INDEX calls_unsuccessful ON calls (scope, state, position)
WHERE finished = 1 AND state != 'completed';
-- Most calls never enter this index. calls/repeats.py says which do.
CREATE INDEX calls_that_bear ON calls (fingerprint, bears_until, position) WHERE bears_until > 0;

-- The keys of pruned calls. store/sql/tombstones.py explains the columns.
CREATE TABLE tombstones (
    session  INTEGER NOT NULL,
    call     INTEGER NOT NULL,
    mark     INTEGER NOT NULL,
    ended_at INTEGER NOT NULL,
    PRIMARY KEY (session, call)
) WITHOUT ROWID;
CREATE INDEX tombstones_by_age ON tombstones (ended_at);

-- Its one row is made by the first server, and goes into the idempotency keys of masked calls.
CREATE TABLE salts (
    id   INTEGER PRIMARY KEY,
    salt TEXT NOT NULL
);

-- The latest claim on each business key, as in calls/business_keys.py.
CREATE TABLE claims (
    digest       INTEGER PRIMARY KEY,
    scope        TEXT NOT NULL,
    session_id   TEXT NOT NULL,
    turn         INTEGER NOT NULL,
    id           TEXT NOT NULL,
    input_digest INTEGER NOT NULL,
    period       INTEGER NOT NULL,
    times_freed  INTEGER NOT NULL,
    expires_at   INTEGER NOT NULL,
    is_free      INTEGER NOT NULL
);
CREATE INDEX claims_by_age ON claims (expires_at);
CREATE INDEX claims_by_session ON claims (scope, session_id) WHERE input_digest != 0;

-- An ended run's retention counts from here, by the database's clock.
ALTER TABLE runs ADD COLUMN kept_from INTEGER;
UPDATE runs SET kept_from = ended_at;
DROP INDEX runs_by_end;
CREATE INDEX runs_by_age ON runs (scope, kept_from) WHERE kept_from IS NOT NULL;
-- Only a run's schedule can tell its state, so plans/backfill.py fills these in.
CREATE INDEX runs_to_backfill ON runs (scope, run_id) WHERE plan_id IS NULL;

-- Each time that the store was restored from a backup, every scope's log went on from here.
CREATE TABLE restores (
    log_start INTEGER PRIMARY KEY
);

-- An empty log now ends at 1, because a cursor of 0 asks for whatever is still kept.
UPDATE webhooks SET delivered = 1
WHERE delivered = 0 AND NOT EXISTS (SELECT 1 FROM events WHERE events.scope = webhooks.scope);

-- An erasure now marks its model views as it begins.
UPDATE model_views SET at = 0 WHERE (scope, session_id) IN (SELECT scope, session_id FROM erasures);

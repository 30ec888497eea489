-- A replica of an earlier format can neither write, renew its lease nor take a new one from here
-- on. This comes first because it waits for the writes that such replicas have begun.
ALTER TABLE owners
    DROP CONSTRAINT replica_is_too_old_for_this_store,
    ADD CONSTRAINT replica_is_too_old_for_this_store CHECK (format >= 4) NOT VALID;

-- The rest is as in the SQLite store, whose migration explains it.

ALTER TABLE calls ADD COLUMN unresolved bigint NOT NULL DEFAULT 0;
UPDATE calls SET unresolved = 1
WHERE state IN ('lost', 'timed_out')
    AND position('"effect":"possible"'::bytea IN substr(result, 1, 48)) > 0;
CREATE INDEX calls_unresolved ON calls (scope, position) WHERE unresolved = 1;

CREATE INDEX events_of_resolutions ON events (scope, session_id, turn, id)
WHERE kind = 'call_resolved';

ALTER TABLE runs
    ADD COLUMN created_at bigint NOT NULL DEFAULT 0,
    ADD COLUMN state text COLLATE "C",
    ADD COLUMN plan_id bytea,
    ADD COLUMN erasure bytea;
UPDATE runs SET created_at = coalesce(
    (SELECT at FROM ledger WHERE (scope, run_id, position) = (runs.scope, runs.run_id, 1)), 0);
CREATE INDEX runs_by_creation ON runs (scope, created_at, run_id);
CREATE INDEX runs_by_session ON runs (scope, session_id, created_at, run_id);

CREATE TABLE tool_switches (
    tool_name text COLLATE "C" NOT NULL,
    scope     text COLLATE "C" NOT NULL,
    disabled  bigint NOT NULL,
    switch    bytea NOT NULL,
    PRIMARY KEY (tool_name, scope)
);

CREATE TABLE erasures (
    scope      text COLLATE "C" NOT NULL,
    session_id text COLLATE "C" NOT NULL,
    progress   bytea NOT NULL,
    PRIMARY KEY (scope, session_id)
);

CREATE TABLE webhooks (
    scope     text COLLATE "C" NOT NULL,
    id        text COLLATE "C" NOT NULL,
    owner     bigint NOT NULL,
    delivered bigint NOT NULL,
    PRIMARY KEY (scope, id)
);

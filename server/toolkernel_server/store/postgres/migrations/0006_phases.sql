-- A replica of an earlier format can neither write, renew its lease nor take a new one from here
-- on. This comes first because it waits for the writes that such replicas have begun.
ALTER TABLE owners
    DROP CONSTRAINT replica_is_too_old_for_this_store,
    ADD CONSTRAINT replica_is_too_old_for_this_store CHECK (format >= 6) NOT VALID;

-- The rest is as in the SQLite store, whose migration explains it.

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
    scope         text COLLATE "C" NOT NULL,
    session_id    text COLLATE "C" NOT NULL,
    turn          bigint NOT NULL,
    id            text COLLATE "C" NOT NULL,
    position      bigint NOT NULL,
    tool_name     text COLLATE "C" NOT NULL,
    created_at    bigint NOT NULL,
    parent        text COLLATE "C",
    owner         bigint NOT NULL,
    inherited     bigint NOT NULL,
    state         text COLLATE "C" NOT NULL,
    finished      bigint NOT NULL,
    unresolved    bigint NOT NULL,
    revision      bigint NOT NULL,
    kept_from     bigint NOT NULL,
    cancel_reason text COLLATE "C",
    first_sibling bigint NOT NULL,
    last_sibling  bigint NOT NULL,
    awaited       bigint NOT NULL,
    caller_lost   bigint NOT NULL,
    fingerprint   bigint NOT NULL,
    bears_until   bigint NOT NULL,
    status        bytea NOT NULL,
    labels        bytea NOT NULL,
    result        bytea,
    request       bytea NOT NULL
);
CREATE UNIQUE INDEX calls_by_key ON calls (scope, session_id, turn, id);
CREATE INDEX calls_by_position ON calls (scope, position);
CREATE INDEX calls_by_parent ON calls (scope, parent, position) WHERE parent IS NOT NULL;
CREATE INDEX calls_unfinished ON calls (scope, session_id, position) WHERE finished = 0;
CREATE INDEX calls_unresolved ON calls (scope, position) WHERE unresolved = 1;
CREATE INDEX calls_by_id ON calls (scope, id, position) WHERE position > 0;
CREATE INDEX calls_by_tool ON calls (scope, tool_name, position) WHERE position > 0;
CREATE INDEX calls_by_time ON calls (scope, (position / 65536), created_at, position)
WHERE position > 0;
CREATE INDEX calls_unsuccessful ON calls (scope, state, position)
WHERE finished = 1 AND state != 'completed';
CREATE INDEX calls_that_bear ON calls (fingerprint, bears_until, position) WHERE bears_until > 0;
-- Only replicas need this, to find an identical call whose owner may have died.
CREATE INDEX calls_under_way ON calls (fingerprint, owner)
WHERE finished = 0 AND fingerprint != 0 AND state != 'awaiting_approval';

CREATE TABLE tombstones (
    session  bigint NOT NULL,
    call     bigint NOT NULL,
    mark     integer NOT NULL,
    ended_at integer NOT NULL,
    PRIMARY KEY (session, call)
);
CREATE INDEX tombstones_by_age ON tombstones (ended_at);

CREATE TABLE salts (
    id   bigint PRIMARY KEY,
    salt text NOT NULL
);

CREATE TABLE claims (
    digest       bigint PRIMARY KEY,
    scope        text COLLATE "C" NOT NULL,
    session_id   text COLLATE "C" NOT NULL,
    turn         bigint NOT NULL,
    id           text COLLATE "C" NOT NULL,
    input_digest bigint NOT NULL,
    period       bigint NOT NULL,
    times_freed  bigint NOT NULL,
    expires_at   bigint NOT NULL,
    is_free      bigint NOT NULL
);
CREATE INDEX claims_by_age ON claims (expires_at);
CREATE INDEX claims_by_session ON claims (scope, session_id) WHERE input_digest != 0;

ALTER TABLE runs ADD COLUMN kept_from bigint;
UPDATE runs SET kept_from = ended_at;
DROP INDEX runs_by_end;
CREATE INDEX runs_by_age ON runs (scope, kept_from) WHERE kept_from IS NOT NULL;
CREATE INDEX runs_to_backfill ON runs (scope, run_id) WHERE plan_id IS NULL;

CREATE TABLE restores (
    log_start bigint PRIMARY KEY
);

UPDATE webhooks SET delivered = 1
WHERE delivered = 0 AND NOT EXISTS (SELECT 1 FROM events WHERE events.scope = webhooks.scope);

UPDATE model_views SET at = 0 WHERE (scope, session_id) IN (SELECT scope, session_id FROM erasures);

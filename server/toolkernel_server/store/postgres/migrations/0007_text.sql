-- A replica of an earlier format can neither write, renew its lease nor take a new one from here
-- on. This comes first because it waits for the writes that such replicas have begun.
ALTER TABLE owners
    DROP CONSTRAINT replica_is_too_old_for_this_store,
    ADD CONSTRAINT replica_is_too_old_for_this_store CHECK (format >= 7) NOT VALID;

-- ANALYZE copies sample values into pg_statistic, where they would outlast an erasure. A target of
-- 0 stops that, but keeps the samples that are there. Giving a column the type that it already has
-- drops those, rewrites no row, and needs no superuser.
ALTER TABLE calls
    ALTER cancel_reason SET STATISTICS 0, ALTER cancel_reason TYPE text COLLATE "C",
    ALTER status SET STATISTICS 0, ALTER status TYPE bytea,
    ALTER labels SET STATISTICS 0, ALTER labels TYPE bytea,
    ALTER result SET STATISTICS 0, ALTER result TYPE bytea,
    ALTER request SET STATISTICS 0, ALTER request TYPE bytea;
ALTER TABLE large_requests
    ALTER request SET STATISTICS 0, ALTER request TYPE bytea;
ALTER TABLE events
    ALTER step SET STATISTICS 0, ALTER step TYPE bytea,
    ALTER note SET STATISTICS 0, ALTER note TYPE bytea;
ALTER TABLE cancels
    ALTER reason SET STATISTICS 0, ALTER reason TYPE text COLLATE "C";
ALTER TABLE artifact_chunks
    ALTER data SET STATISTICS 0, ALTER data TYPE bytea;
ALTER TABLE model_views
    ALTER part SET STATISTICS 0, ALTER part TYPE text COLLATE "C",
    ALTER view SET STATISTICS 0, ALTER view TYPE bytea;
ALTER TABLE runs
    ALTER digest SET STATISTICS 0, ALTER digest TYPE text COLLATE "C",
    ALTER plan_id SET STATISTICS 0, ALTER plan_id TYPE bytea,
    ALTER erasure SET STATISTICS 0, ALTER erasure TYPE bytea;
ALTER TABLE run_requests
    ALTER request SET STATISTICS 0, ALTER request TYPE bytea;
ALTER TABLE ledger
    ALTER digest SET STATISTICS 0, ALTER digest TYPE text COLLATE "C",
    ALTER details SET STATISTICS 0, ALTER details TYPE bytea,
    ALTER hidden SET STATISTICS 0, ALTER hidden TYPE bytea,
    ALTER carried SET STATISTICS 0, ALTER carried TYPE bytea;
ALTER TABLE checkpoints
    ALTER checkpoint SET STATISTICS 0, ALTER checkpoint TYPE bytea;
ALTER TABLE tool_switches
    ALTER switch SET STATISTICS 0, ALTER switch TYPE bytea;
ALTER TABLE erasures
    ALTER progress SET STATISTICS 0, ALTER progress TYPE bytea;
ALTER TABLE salts
    ALTER salt SET STATISTICS 0, ALTER salt TYPE text;

-- The rest is as in the SQLite store, whose migration explains it.

ALTER TABLE calls ADD COLUMN stopped_repeat bigint NOT NULL DEFAULT 0;
UPDATE calls SET stopped_repeat = 1
WHERE finished = 1 AND position('"repeat_of":['::bytea IN status) > 0
    AND position('"attempt":'::bytea IN status) = 0;
CREATE INDEX calls_stopped ON calls (scope, position) WHERE stopped_repeat = 1;

CREATE TABLE index_progress (
    scope    text COLLATE "C" PRIMARY KEY,
    followed bigint NOT NULL,
    floor    bigint NOT NULL,
    masks    bytea NOT NULL,
    revision bigint NOT NULL
);
ALTER TABLE index_progress ALTER masks SET STATISTICS 0;

CREATE TABLE tallies (
    scope      text COLLATE "C" NOT NULL,
    width      bigint NOT NULL,
    start      bigint NOT NULL,
    tool_name  text COLLATE "C" NOT NULL,
    kept_until bigint NOT NULL,
    counts     bytea NOT NULL,
    PRIMARY KEY (scope, width, start, tool_name)
);
CREATE INDEX tallies_by_age ON tallies (kept_until);
ALTER TABLE tallies ALTER counts SET STATISTICS 0;

CREATE TABLE call_words (
    entry     bigint NOT NULL,  -- only SQLite has a use for it
    scope     text COLLATE "C" NOT NULL,
    position  bigint NOT NULL,
    counted   bigint NOT NULL,
    tag       text COLLATE "C" NOT NULL,
    key_words text COLLATE "C" NOT NULL,
    words     text COLLATE "C" NOT NULL,
    PRIMARY KEY (scope, position)
);
ALTER TABLE call_words
    ALTER tag SET STATISTICS 0, ALTER key_words SET STATISTICS 0, ALTER words SET STATISTICS 0;

-- Every search reads the pending list, and the write that fills it holds its scope while it is
-- emptied. So it is kept short.
CREATE INDEX words_index ON call_words USING gin (
    array_to_tsvector(string_to_array(substr(replace(key_words || words, ' ', ' ' || tag), 2), ' '))
) WITH (gin_pending_list_limit = 1024);
ALTER INDEX words_index ALTER COLUMN 1 SET STATISTICS 0;

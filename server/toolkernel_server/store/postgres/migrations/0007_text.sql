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

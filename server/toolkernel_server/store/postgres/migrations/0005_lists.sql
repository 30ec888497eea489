-- A replica of an earlier format can neither write, renew its lease nor take a new one from here
-- on. This comes first because it waits for the writes that such replicas have begun.
ALTER TABLE owners
    DROP CONSTRAINT replica_is_too_old_for_this_store,
    ADD CONSTRAINT replica_is_too_old_for_this_store CHECK (format >= 5) NOT VALID;

-- The function begin_write is no longer used. It stays, because only its owner could drop it.

-- The rest is as in the SQLite store, whose migration explains it.

CREATE INDEX calls_by_id ON calls (scope, id, position) WHERE position > 0;
CREATE INDEX calls_by_tool ON calls (scope, tool_name, position) WHERE position > 0;
CREATE INDEX calls_by_time ON calls (scope, (position / 65536), created_at, position)
WHERE position > 0;
CREATE INDEX calls_unsuccessful ON calls (scope, state, position)
WHERE finished = 1 AND state != 'completed';

-- From this format on, a stored result leaves out a content that only repeats its output.

-- store/sql/listing.py explains how these serve the filters of ListCalls. Every position is
-- above 0. The condition only keeps PostgreSQL from using these indexes to look a key up.
CREATE INDEX calls_by_id ON calls (scope, id, position) WHERE position > 0;
CREATE INDEX calls_by_tool ON calls (scope, tool_name, position) WHERE position > 0;
CREATE INDEX calls_by_time ON calls (scope, (position / 65536), created_at, position)
WHERE position > 0;
CREATE INDEX calls_unsuccessful ON calls (scope, state, position)
WHERE finished = 1 AND state != 'completed';

-- Makes a group of changes in one statement, where store/sql/changes.py takes five. Its parameter is
-- a JSON array of rows.ChangeRow, because the driver takes far longer to send each value by itself.
-- It returns each scope's last sequence before the group. On any conflict it writes and returns
-- nothing, and store/sql/changes.py then sorts the group out.
--
-- This second write path is kept for its gain. In an interleaved run of 9 rounds on two cores, with
-- 32 calls in flight, the rate was about 1.15 times that without it.

WITH new AS MATERIALIZED (
    SELECT * FROM json_to_recordset($1::json) AS new (
        scope text COLLATE "C", session_id text COLLATE "C", turn bigint, id text COLLATE "C",
        sequence bigint, kind text, at bigint, fraction double precision, decided bigint, step text,
        note text, state text, replaces bigint, revision bigint, finished bigint, unresolved bigint,
        cancel_reason text, status text, result text, tool_name text COLLATE "C", created_at bigint,
        request text, owner bigint)
),
conflicts AS (
    SELECT FROM new LEFT JOIN calls USING (scope, session_id, turn, id)
    WHERE coalesce(calls.revision, 0) != replaces
        OR replaces = 0 AND new.cancel_reason IS NULL AND (
            SELECT true FROM cancels
            WHERE (scope, session_id, turn) = (new.scope, new.session_id, new.turn)
                AND id IN ('', new.id)
            LIMIT 1)
        OR (kind = 'tool_started' OR replaces = 0 AND new.finished = 0) AND (
            SELECT true FROM tool_switches
            WHERE tool_name = coalesce(calls.tool_name, new.tool_name) AND scope IN ('', new.scope)
                AND disabled = 1
            LIMIT 1)
),
heads AS MATERIALIZED (
    SELECT scope, greatest(
        (SELECT max(sequence) FROM events WHERE scope = scopes.scope),
        (SELECT pruned_through FROM watermarks WHERE scope = scopes.scope),
        0) AS head
    FROM (SELECT DISTINCT scope FROM new) AS scopes
    WHERE NOT EXISTS (SELECT FROM conflicts)
),
inserted AS (
    INSERT INTO calls (scope, session_id, turn, id, state, finished, unresolved, revision,
        cancel_reason, status, result, tool_name, created_at, request, owner, position, inherited)
    SELECT scope, session_id, turn, id, state, finished, unresolved, revision, cancel_reason,
        decode(status, 'base64'), decode(result, 'base64'), tool_name, created_at,
        decode(request, 'base64'), owner, head + sequence, 0
    FROM new JOIN heads USING (scope) WHERE replaces = 0
),
updated AS (
    UPDATE calls
    SET state = new.state, finished = new.finished, unresolved = new.unresolved,
        revision = new.revision, cancel_reason = new.cancel_reason,
        status = decode(new.status, 'base64'), result = decode(new.result, 'base64')
    FROM new
    WHERE (calls.scope, calls.session_id, calls.turn, calls.id)
            = (new.scope, new.session_id, new.turn, new.id)
        AND replaces NOT IN (0, new.revision) AND EXISTS (SELECT FROM heads)
),
logged AS (
    INSERT INTO events (scope, session_id, turn, id, sequence, kind, at, fraction, decided, step,
        note)
    SELECT scope, session_id, turn, id, head + sequence, kind, at, fraction, decided,
        decode(step, 'base64'), decode(note, 'base64')
    FROM new JOIN heads USING (scope)
)
SELECT scope, head FROM heads

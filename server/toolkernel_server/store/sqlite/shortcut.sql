-- Makes a group of changes, and its commit, one statement: an INSERT of many rows into changes.
-- Each statement has the writer win the GIL back from a busy event loop several times, which costs
-- more than the SQL. A conflict aborts it, and store/sql/changes.py then sorts the group out.
-- The view and triggers are temporary, and so no part of the store's format.
--
-- This second write path is kept for its gain. In two interleaved runs of 10 and 16 rounds on two
-- cores, one call at a time ran 1.11 and 1.12 times as fast with it. Under load it gains about 4%.

-- The columns are those of rows.ChangeRow.
CREATE TEMP VIEW changes AS
SELECT scope, session_id, turn, id, sequence, kind, at, fraction, decided, step, note, state,
    revision AS replaces, revision, finished, unresolved, cancel_reason, status, result, tool_name,
    created_at, request, owner
FROM events JOIN calls USING (scope, session_id, turn, id);

CREATE TEMP TRIGGER on_any_change INSTEAD OF INSERT ON changes BEGIN
    INSERT INTO events (scope, session_id, turn, id, sequence, kind, at, fraction, decided, step,
        note)
    VALUES (new.scope, new.session_id, new.turn, new.id, new.sequence, new.kind, new.at,
        new.fraction, new.decided, new.step, new.note);
END;

CREATE TEMP TRIGGER on_a_new_call INSTEAD OF INSERT ON changes WHEN new.replaces = 0 BEGIN
    SELECT RAISE(ABORT, 'a cancel is remembered') FROM cancels
    WHERE (scope, session_id, turn) = (new.scope, new.session_id, new.turn)
        AND (id = '' OR id = new.id) AND new.cancel_reason IS NULL;
    -- A key that is taken fails on its index.
    INSERT INTO calls (scope, session_id, turn, id, state, finished, revision, cancel_reason,
        status, result, tool_name, created_at, request, owner, position, inherited)
    VALUES (new.scope, new.session_id, new.turn, new.id, new.state, new.finished, new.revision,
        new.cancel_reason, new.status, new.result, new.tool_name, new.created_at, new.request,
        new.owner, new.sequence, 0);
END;

CREATE TEMP TRIGGER on_a_later_step INSTEAD OF INSERT ON changes WHEN new.replaces > 0 BEGIN
    SELECT RAISE(ABORT, 'another write got in first') FROM calls
    WHERE (scope, session_id, turn, id) = (new.scope, new.session_id, new.turn, new.id)
        AND revision != new.replaces;
    UPDATE calls
    SET state = new.state, finished = new.finished, unresolved = new.unresolved,
        revision = new.revision, cancel_reason = new.cancel_reason, status = new.status,
        result = new.result
    WHERE (scope, session_id, turn, id) = (new.scope, new.session_id, new.turn, new.id)
        AND new.revision != new.replaces;
END;

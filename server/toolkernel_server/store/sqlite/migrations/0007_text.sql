-- Stores before format 4 were written without secure_delete, so deleted text can lie anywhere in
-- them, and a store does not record which format it began with. The first vacuum drops this mark.
CREATE VIEW vacuum_is_due AS SELECT 1;

-- Whether the call ended without running because of an earlier one. A status leaves out defaults.
ALTER TABLE calls ADD COLUMN stopped_repeat INTEGER NOT NULL DEFAULT 0;
UPDATE calls SET stopped_repeat = 1
WHERE finished = 1 AND instr(status, CAST('"repeat_of":[' AS BLOB)) > 0
    AND instr(status, CAST('"attempt":' AS BLOB)) = 0;
CREATE INDEX calls_stopped ON calls (scope, position) WHERE stopped_repeat = 1;

-- indexing/follower.py fills the tables below. store/index.py explains their columns.
CREATE TABLE index_progress (
    scope    TEXT PRIMARY KEY,
    followed INTEGER NOT NULL,
    floor    INTEGER NOT NULL,
    masks    BLOB NOT NULL,
    revision INTEGER NOT NULL
) WITHOUT ROWID;

CREATE TABLE tallies (
    scope      TEXT NOT NULL,
    width      INTEGER NOT NULL,  -- in seconds, as are this table's times
    start      INTEGER NOT NULL,
    tool_name  TEXT NOT NULL,
    kept_until INTEGER NOT NULL,
    counts     BLOB NOT NULL,
    PRIMARY KEY (scope, width, start, tool_name)
) WITHOUT ROWID;
CREATE INDEX tallies_by_age ON tallies (kept_until);

-- store/sql/full_text.py explains the entry and the tag.
CREATE TABLE call_words (
    entry     INTEGER PRIMARY KEY,
    scope     TEXT NOT NULL,
    position  INTEGER NOT NULL,
    counted   INTEGER NOT NULL,
    tag       TEXT NOT NULL,
    key_words TEXT NOT NULL,
    words     TEXT NOT NULL
);
CREATE UNIQUE INDEX call_words_by_position ON call_words (scope, position);

-- The words come ready cut, and this tokenizer leaves them as they are.
CREATE VIRTUAL TABLE words_index USING fts5 (
    text, content = '', detail = none, columnsize = 0, tokenize = "ascii tokenchars '.'"
);
-- With a higher number, a step of store/sqlite/purging.py could find nothing to do before its end.
INSERT INTO words_index (words_index, rank) VALUES ('usermerge', 2);

CREATE TRIGGER words_added AFTER INSERT ON call_words BEGIN
    INSERT INTO words_index (rowid, text)
    VALUES (new.entry, replace(new.key_words || new.words, ' ', ' ' || new.tag));
END;
CREATE TRIGGER words_changed AFTER UPDATE ON call_words WHEN new.words != old.words BEGIN
    INSERT INTO words_index (words_index, rowid, text)
    VALUES ('delete', old.entry, replace(old.key_words || old.words, ' ', ' ' || old.tag));
    INSERT INTO words_index (rowid, text)
    VALUES (new.entry, replace(new.key_words || new.words, ' ', ' ' || new.tag));
END;
CREATE TRIGGER words_deleted AFTER DELETE ON call_words BEGIN
    INSERT INTO words_index (words_index, rowid, text)
    VALUES ('delete', old.entry, replace(old.key_words || old.words, ' ', ' ' || old.tag));
END;

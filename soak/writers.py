"""Has PostgreSQL record which replica wrote each event, and so which replica ran each attempt.

A tool or a hook could say where it runs, but not for an attempt whose replica died just after
recording the start. A trigger commits with the event, so it misses none.
"""

from urllib.parse import quote

import psycopg

_TRIGGER = """
    CREATE SCHEMA soak;
    CREATE TABLE soak.writers (scope text, sequence bigint, replica text);
    CREATE FUNCTION soak.record() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO soak.writers SELECT scope, sequence, current_setting('soak.replica') FROM added;
        RETURN NULL;
    END $$;
    CREATE TRIGGER record_writers AFTER INSERT ON events
        REFERENCING NEW TABLE AS added EXECUTE FUNCTION soak.record();
"""


def url_parameter(replica: str) -> str:
    """Return the parameter of a store's URL that names the replica to the trigger."""
    return "options=" + quote(f"-c soak.replica={replica}")


def start_recording(url: str) -> None:
    """A server must have made the tables."""
    with psycopg.connect(url) as connection:
        connection.execute(_TRIGGER)


def read(url: str) -> dict[tuple[str, int], str]:
    with psycopg.connect(url) as connection:
        rows = connection.execute("SELECT scope, sequence, replica FROM soak.writers")
        return {(scope, sequence): replica for scope, sequence, replica in rows}

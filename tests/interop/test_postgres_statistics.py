"""PostgreSQL's planner keeps samples of each column, which no erasure would reach."""

import shutil

from tests.compatibility.test_stores import FIXTURES, put_into_postgres
from tests.interop.test_postgres import administer, new_role
from toolkernel_server.store.postgres.connections import connect_and_migrate

# These hold ids, names and enums, which outlast an erasure anyway, and which the planner needs.
HARMLESS = {
    "artifact_chunks": "scope session_id id artifact_id",
    "batch_members": "scope session_id id batch_id",
    "call_words": "scope",
    "calls": "scope session_id id tool_name parent state",
    "cancels": "scope session_id id",
    "checkpoints": "scope run_id",
    "claims": "scope session_id id",
    "erasures": "scope session_id",
    "events": "scope session_id id kind",
    "index_progress": "scope",
    "large_requests": "scope session_id id",
    "ledger": "scope run_id type",
    "model_views": "scope session_id artifact_id",
    "run_requests": "scope run_id",
    "runs": "scope session_id run_id state",
    "tallies": "scope tool_name",
    "tool_switches": "scope tool_name",
    "watermarks": "scope",
    "webhooks": "scope id",
}
HARMLESS_COLUMNS = {(table, name) for table, names in HARMLESS.items() for name in names.split()}

# An index has statistics of its own for each expression, which is a 0 among its keys.
SAMPLED_COLUMNS = """
    SELECT relname, attname
    FROM pg_attribute JOIN pg_class ON pg_class.oid = attrelid
        JOIN pg_type ON pg_type.oid = atttypid LEFT JOIN pg_index ON indexrelid = attrelid
    WHERE relnamespace = current_schema()::regnamespace AND attnum > 0 AND typcategory != 'N'
        AND (relkind IN ('r', 'm', 'p') OR indkey[attnum - 1] = 0)
        AND attstattarget IS DISTINCT FROM 0
"""
SAMPLES_OF_TEXT = """
    SELECT relname, attname
    FROM pg_statistic JOIN pg_attribute ON (attrelid, attnum) = (starelid, staattnum)
        JOIN pg_class ON pg_class.oid = attrelid JOIN pg_type ON pg_type.oid = atttypid
    WHERE relnamespace = current_schema()::regnamespace AND typcategory != 'N'
"""


def test_every_column_of_text_is_harmless_or_has_no_statistics(cluster):
    """If this fails, SET STATISTICS 0 in the migration that adds the column or the index."""
    connect_and_migrate(url := cluster.new_database()).close()
    assert set(administer(url, SAMPLED_COLUMNS)) == HARMLESS_COLUMNS
    assert not administer(url, "SELECT stxname FROM pg_statistic_ext")

    administer(url, "ALTER TABLE runs ADD note jsonb; CREATE INDEX new ON calls (md5(labels))")
    added = set(administer(url, SAMPLED_COLUMNS)) - HARMLESS_COLUMNS
    assert added == {("runs", "note"), ("new", "md5")}


def test_the_migration_drops_the_samples_that_were_there_and_needs_no_superuser(cluster, tmp_path):
    role, as_owner = new_role(url := cluster.new_database())
    administer(url, f"GRANT CREATE ON SCHEMA public TO {role}")
    put_into_postgres(shutil.copy(FIXTURES[5] / "store.sqlite", tmp_path), as_owner)
    administer(as_owner, "ANALYZE")
    assert ("calls", "request") in administer(url, SAMPLES_OF_TEXT)
    files = administer(url, where := "SELECT pg_relation_filenode('calls')")

    connect_and_migrate(as_owner).close()
    assert set(administer(url, SAMPLES_OF_TEXT)) <= HARMLESS_COLUMNS
    administer(as_owner, "ANALYZE")
    assert {("calls", "scope")} <= set(administer(url, SAMPLES_OF_TEXT)) <= HARMLESS_COLUMNS
    assert administer(url, where) == files

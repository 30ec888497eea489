"""The store, in SQL that both SQLite and PostgreSQL take."""

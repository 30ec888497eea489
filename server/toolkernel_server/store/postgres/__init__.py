"""The database that replicas share."""

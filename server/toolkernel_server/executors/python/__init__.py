"""Runs Python functions: in a warm worker process, on a thread, or on the event loop."""

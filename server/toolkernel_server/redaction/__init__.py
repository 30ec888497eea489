"""Keeps secrets and redacted values out of what is stored and shown."""

"""Finds out who is calling: tokens, JWTs with their key sets, and certificates."""

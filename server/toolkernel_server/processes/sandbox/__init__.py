"""Runs a tool's processes with fewer rights than the server has."""

"""Graphs of calls, carried out through the kernel's own API."""

"""Decides whether a call may run, and whether its output may be seen."""

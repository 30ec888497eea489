"""The kernel as a process of its own."""

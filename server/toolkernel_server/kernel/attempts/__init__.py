"""One start of a tool: its hooks, its progress, its live output and its result."""

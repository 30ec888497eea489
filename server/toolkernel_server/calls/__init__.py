"""A call's request and status, and every decision about it. Nothing here does I/O."""

"""Records, settings and the rules of a call's life. Nothing here does I/O."""

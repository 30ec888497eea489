"""`make soak`: real servers under load and faults, and then one checker for each promise."""

"""The ways of running a tool, behind one protocol."""

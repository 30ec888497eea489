"""Plans: their values, their files and their messages."""

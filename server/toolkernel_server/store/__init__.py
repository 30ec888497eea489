"""Where calls, events and artifacts are kept."""

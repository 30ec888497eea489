"""Posts events to the endpoints that the config names."""

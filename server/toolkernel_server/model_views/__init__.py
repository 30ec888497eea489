"""Model views: the bytes that an agent sent its model, and how they differ from the log."""

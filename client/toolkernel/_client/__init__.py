"""The two clients. They hold only I/O; what to send, and when to send it again, is shared."""

"""Bounds the work of parsing what others send, before that work is done.

A parser in C holds the GIL until it returns, so a thread does not free the event loop of it. And
two bytes on the wire can become a hundred in memory, so a limit on bytes does not bound it either.
"""

"""The error that ends a run before any of its work is done."""


class BadRunError(Exception):
    """Its arguments are a code and a message that the caller may see."""

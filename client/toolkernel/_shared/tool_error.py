"""What a tool raises."""


class ToolError(Exception):
    """Raise this in a tool to fail with a message that the model may read.

    With `retryable=True`, the tool declares that it is safe to start it again.
    """

    def __init__(self, message: str, *, retryable: bool = False) -> None:
        super().__init__(message)
        self.retryable = retryable

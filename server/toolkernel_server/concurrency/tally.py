"""Counts what each scope holds."""

from collections.abc import Iterator
from contextlib import contextmanager


class Tally(dict[str, int]):
    """A scope that holds nothing has no entry, so the table shrinks as scopes come and go."""

    def __missing__(self, scope: str) -> int:
        return 0

    def add(self, scope: str, amount: int) -> None:
        """The amount is negative for what is given back."""
        if total := self.get(scope, 0) + amount:
            self[scope] = total
        else:
            self.pop(scope, None)

    @contextmanager
    def holding(self, scope: str, amount: int) -> Iterator[None]:
        self.add(scope, amount)
        try:
            yield
        finally:
            self.add(scope, -amount)

"""Each checker yields the violations that it finds in a history.

The rules come from the docs, and import nothing of the server. A checker that shared the server's
state table would also share its mistakes.
"""

from soak.checkers.batches import batches
from soak.checkers.calls import answered, honest, once, stopped
from soak.checkers.isolation import isolated
from soak.checkers.log import logged, resumable
from soak.checkers.operations import operated, posted, reconciled
from soak.checkers.plans import plans
from soak.checkers.security import approved, scoped, secrets
from soak.checkers.usage import flat
from soak.history import History

CHECKERS = (
    *(once, answered, honest, stopped, logged, resumable, scoped, isolated),
    *(approved, secrets, batches, plans, reconciled, operated, posted, flat),
)


def violations(history: History) -> dict[str, list[str]]:
    return {checker.__name__: list(checker(history)) for checker in CHECKERS}

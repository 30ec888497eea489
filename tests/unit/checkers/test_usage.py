"""soak/checkers/usage.py rejects a server that grows, and passes one that has only warmed up."""

from soak.history import Usage
from tests.support.histories import SUCCESS, call, check, rules


def holding(memory=0, descriptors=0, processes=0):
    """The arguments are what the server gains in each second."""
    samples = [
        Usage(n, min(50 + 5 * n, 200) + memory * n, 40 + descriptors * n, 5 + processes * n)
        for n in range(300)
    ]
    return call(SUCCESS).add(usage={1: samples})


@rules(
    ("grew from", holding(memory=1), holding(memory=0.01)),
    ("grew from", holding(descriptors=0.3), holding()),
    ("grew from", holding(processes=0.05), holding()),
)
def test_flat(sign, planted, sound):
    check("flat", sign, planted, sound)


@rules(
    ("tombstones kept 3", holding().set(leftovers={"tombstones": 3}), holding().set(leftovers={}))
)
def test_pruned(sign, planted, sound):
    check("pruned", sign, planted, sound)

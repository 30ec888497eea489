import pytest

from tests.compatibility import surface


def test_the_public_names_signatures_keys_and_flags_are_the_released_ones():
    pinned, current = surface.PINNED.read_text("utf-8").splitlines(), list(surface.lines())
    assert surface.broken(pinned, current) == []
    assert current == pinned, "something was added; to make it permanent, run `make pin`"


@pytest.mark.parametrize(
    ("now", "is_broken"),
    [
        ("f(a, b=1, *, c=2)", False),
        ("f(a, b=2)", True),
        ("f(b=1, a)", True),
        ("f(a)", True),
        ("g(a, b=1)", True),
    ],
)
def test_what_counts_as_a_break(now, is_broken):
    assert bool(surface.broken(["f(a, b=1)"], [now])) == is_broken

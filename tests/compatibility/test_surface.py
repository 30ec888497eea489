from pathlib import Path

from tests.compatibility import surface


def test_the_public_names_signatures_keys_and_flags_are_the_released_ones():
    """A line may only gain an optional argument. To add to surface.txt, run `make pin`."""
    pinned = Path(__file__).with_name("surface.txt").read_text("utf-8").splitlines()
    assert list(surface.lines()) == pinned

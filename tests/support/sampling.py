"""Exhaustive tests run a seeded sample of their cases, unless $EXHAUSTIVE is set.

`make test-all` sets it. A test that samples must be listed under SAMPLED in the Makefile.
"""

import os
from random import Random

IS_EXHAUSTIVE = bool(os.environ.get("EXHAUSTIVE"))


def size(*, whole, sample):
    return whole if IS_EXHAUSTIVE else sample


def skipped(seed, *, at_most):
    """How many cases to skip at this point. The same seed always gives the same number."""
    return 0 if IS_EXHAUSTIVE else Random(seed).randint(0, at_most)

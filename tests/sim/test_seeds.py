"""The seeded runs keep every promise, and each can be repeated exactly."""

import os
import subprocess
import sys

import pytest

from tests.sim.seeds import SEEDS_IN_MAKE_TEST, run_seed

_AT_A_TIME = 25
_DIGESTS = (
    "from tests.sim.seeds import run_seed; import sys; "
    "print(*(run_seed(int(seed)).digest for seed in sys.argv[1:]))"
)


@pytest.mark.parametrize("first", range(0, SEEDS_IN_MAKE_TEST, _AT_A_TIME))
def test_seeds_keep_every_promise(first):
    for seed in range(first, first + _AT_A_TIME):
        if (outcome := run_seed(seed)).violations:
            pytest.fail(str(outcome), pytrace=False)


@pytest.mark.slow
def test_a_seed_gives_the_same_history_in_any_process_and_under_any_hash_seed():
    seeds = range(20)
    here = [run_seed(seed).digest for seed in seeds]
    assert len(set(here)) == len(seeds)

    for hash_seed in "12":
        # They run backwards there, so that nothing can carry over from one seed to the next.
        command = [sys.executable, "-c", _DIGESTS, *map(str, reversed(seeds))]
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        printed = subprocess.check_output(command, env=environment, text=True)
        assert printed.split()[::-1] == here

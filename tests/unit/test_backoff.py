from toolkernel._shared.backoff import backoff


def test_the_wait_doubles_up_to_the_longest():
    assert [backoff(0.25, doublings, 3) for doublings in range(6)] == [0.25, 0.5, 1, 2, 3, 3]


def test_jitter_takes_off_up_to_half_even_at_the_longest():
    assert [backoff(1, 10, 8, chance) for chance in (0, 0.5, 1)] == [4, 6, 8]


def test_no_number_of_failures_overflows():
    assert backoff(1e9, 10**9, 300) == 300 and backoff(0, 10**9, 300) == 0

"""A checker that had nothing to judge says so, and does not print a pass."""

from soak.checkers import judge
from soak.history import History
from tests.support.histories import SUCCESS, call


def printed(history):
    return {verdict.checker: str(verdict) for verdict in judge(history)}


def test_every_checker_is_skipped_on_an_empty_history():
    for line in printed(History()).values():
        assert "SKIPPED" in line
        assert "violations" not in line


def test_only_the_checkers_with_something_to_judge_pass():
    lines = printed(call(SUCCESS).history)

    assert lines["once"] == "once: 0 violations in 1 calls"
    assert lines["flat"] == "flat: SKIPPED, because there were no long lives of a server"
    assert "SKIPPED" in lines["posted"]
    assert "SKIPPED" in lines["reconciled"]


def test_a_violation_is_never_printed_as_a_skip():
    assert printed(History(survivors=[7]))["stopped"].startswith("stopped: 1 violations")

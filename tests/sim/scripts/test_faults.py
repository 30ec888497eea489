"""A fault in the kernel's own code ends the call with a result that says what its tool did."""

import pytest

from tests.sim import on_both_stores
from tests.sim.scripts.stage import Stage, does
from toolkernel_server.kernel import runner
from toolkernel_server.kernel.admission import Admission
from toolkernel_server.kernel.attempts.attempt import Attempt


def broken(*arguments, **options):
    raise RuntimeError("a bug")


@on_both_stores
@pytest.mark.parametrize(
    ("place", "step", "ending", "runs"),
    [
        ((Admission, "judge_again"), "ok", ("failure", "none"), 0),
        ((Attempt, "__init__"), "ok", ("failure", "none"), 0),
        ((Attempt, "take_reports"), "ok", ("failure", "none"), 0),
        ((runner, "after_attempt"), "ok", ("failure", "applied"), 1),
        ((runner, "after_attempt"), "fail", ("unknown", "possible"), 1),
    ],
)
async def test_a_runner_that_raises_still_ends_its_call(
    sim, monkeypatch, place, step, ending, runs
):
    stage = await Stage.open(sim)
    with monkeypatch.context() as patch:
        patch.setattr(*place, broken)
        # The first call makes the second wait, so that it is judged again.
        calls = [stage.call("act", id="first"), stage.call("act", does(step))]
        _, result = await stage.client.execute_batch(calls, max_concurrency=1)

    assert (result.outcome, result.effect, stage.started.count("c")) == (*ending, runs)
    assert "A fault in the server" in result.content
    assert (await stage.get()).result == result
    assert "RuntimeError: a bug" in "".join(sim.trace.exceptions)
    assert (await stage.execute("act", does("save"), id="next")).is_success

"""A fault in the kernel's own code ends the call with a result that says what its tool did."""

import pytest

from tests.support.servers import TOOLS
from toolkernel import ToolCall
from toolkernel_server import embed
from toolkernel_server.calls import decide
from toolkernel_server.kernel.admission import Admission
from toolkernel_server.kernel.attempts.attempt import Attempt


def broken(*arguments, **options):
    raise RuntimeError("a bug")


@pytest.mark.parametrize(
    ("place", "tool", "ending", "runs"),
    [
        ((Admission, "judge_again"), "charge", ("failure", "none"), 0),
        ((Attempt, "__init__"), "charge", ("failure", "none"), 0),
        ((Attempt, "take_reports"), "charge", ("failure", "none"), 0),
        ((decide, "after_attempt"), "charge", ("failure", "applied"), 1),
        ((decide, "after_attempt"), "fail", ("unknown", "possible"), 1),
    ],
)
async def test_a_runner_that_raises_still_ends_its_call(
    tmp_path, monkeypatch, ledger, caplog, place, tool, ending, runs
):
    async with embed(TOOLS, store=tmp_path / "store.db") as kernel:
        with monkeypatch.context() as patch:
            patch.setattr(*place, broken)
            # The first call makes the second wait, so that it is judged again.
            calls = [ToolCall.of("echo"), ToolCall.of(tool, ledger.noted, id="c")]
            _, result = await kernel.execute_batch(calls, max_concurrency=1)
        assert (result.outcome, result.effect, len(ledger.lines)) == (*ending, runs)
        assert "A fault in the server" in result.content
        assert (await kernel.get_call("c")).result == result
        assert "RuntimeError: a bug" in caplog.text
        assert (await kernel.execute("echo")).is_success

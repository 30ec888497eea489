"""Which endings of a real tool are retried."""

import pytest

from toolkernel import Effect, ErrorKind, RetryPolicy

THRICE = RetryPolicy(attempts=3, base=0)


def test_attempts_run_out(session, ledger):
    result = session.execute("fail", {"retryable": True, **ledger.noted}, retry=THRICE)
    assert result.error.retryable
    assert len(ledger.lines) == 3


@pytest.mark.parametrize("tool_name", ["fail", "crash", "die"])
def test_a_tool_that_may_have_acted_is_not_started_again(session, ledger, tool_name):
    assert not session.execute(tool_name, ledger.noted, retry=THRICE).is_success
    assert len(ledger.lines) == 1


def test_the_config_can_mark_a_tool_idempotent_and_give_it_a_policy(start_server, ledger):
    config = """
        [tools."d*"]
        idempotent = true
        retry = { attempts = 2, base = 0 }
        [[executors]]
        kind = "command"
        name = "absent"
        argv = ["no-such-program"]
    """
    client = start_server(config).client()
    assert client.execute("die", ledger.noted).is_unknown
    assert len(ledger.lines) == 2
    result = client.execute("absent", id="c", retry=THRICE)
    assert (result.error.kind, result.effect) == (ErrorKind.UNAVAILABLE, Effect.NONE)
    assert client.get_call("c").call.attempt == 3

"""Today's code beside the released versions, which are taken from the repository's history."""

import json
import os
import subprocess
import sys

import pytest

from tests.interop.conftest import RELEASES
from tests.support.calls import Session, eventually, is_running
from tests.support.dialects import reply
from toolkernel import KernelError, UnavailableError

PROGRAM = """
import sys
from toolkernel import Client, EventSink, ToolCall, ToolProgress

with Client(sys.argv[1]) as kernel:
    sink, seen = EventSink(), []
    sink.on(ToolProgress, seen.append)
    print(kernel.execute("charge", {"name": "paid"}, sink=sink).output, len(seen))
    calls = [ToolCall.of("echo", {"pad": "x" * 100_000}), ToolCall.of("fail"), ToolCall.of("echo")]
    print(*(r.outcome for r in kernel.execute_batch(calls, max_concurrency=1, fail_fast=True)))
    print(len(kernel.read_artifact(kernel.execute("text", {"size": 3_000_000}).output_artifact)))
    task = {"id": "a", "tool_name": "add", "input_from": {"a": "context.n", "b": "1"}}
    print(kernel.plans.run({"tasks": [task]}, facts={"n": 1}).tasks[0].output_json)
"""

ANSWERING = """
import json, sys
from toolkernel import Client

with Client(sys.argv[1]) as kernel:
    print(json.dumps([
        [kernel.tool_definitions(dialect), kernel.answer(dialect, reply, session_id="s", turn=turn)]
        for turn, (dialect, reply) in enumerate(json.load(sys.stdin))
    ]))
"""


each_release = pytest.mark.parametrize("released", RELEASES, indirect=True)


@each_release
def test_a_released_client_works_with_todays_server(start_server, released):
    server, env = start_server(), os.environ | released
    command = [sys.executable, "-c", PROGRAM, server.address]
    assert subprocess.check_output(command, env=env, text=True).splitlines() == [
        "paid 1",
        "success failure cancelled",
        "3000002",
        "2",
    ]


@each_release
def test_a_reply_that_a_released_client_answered_replays(start_server, released, ledger):
    """The keys, the definitions and the messages are all as they were."""
    server = start_server()
    calls = [(id, "charge", ledger.noted) for id in ("call_0", "é:1", "x" * 256)]
    calls += [("unknown", "nope", {}), ("last", "echo", {"a": {"b": "hal"}})]
    replies = [
        (dialect, reply(dialect, calls, id="r", stop=stop))
        for dialect, cut in [
            ("anthropic", "max_tokens"),
            ("openai", "length"),
            ("openai-responses", "max_output_tokens"),
        ]
        for stop in (None, cut)
    ]
    command = [sys.executable, "-c", ANSWERING, server.address]
    before, now = (
        json.loads(subprocess.check_output(command, input=json.dumps(replies), env=env, text=True))
        for env in (os.environ | released, os.environ)
    )
    assert now == before
    assert len(ledger.lines) == 3 * len(replies)
    assert len(server.client().list_calls().calls) == len(calls) * len(replies)


def test_a_released_replica_does_no_harm_once_another_has_migrated(
    start_server, released, cluster, ledger
):
    store = cluster.new_database()
    old = start_server(env=released, store=store, lease=2)
    before = Session(old.client(reconnect_timeout=0), "s")
    pids = before.start("one_by_one", ledger.held)
    waiting = [before.call("one_by_one", {"name": "x" * 20_000}, id=id) for id in "ab"]
    before.client.submit_batch(waiting, max_concurrency=1, wait=False)

    after = Session(start_server(store=store, lease=2).client(), "s")
    with pytest.raises(UnavailableError):
        before.execute("charge", ledger.noted)
    assert after.result().is_unknown
    eventually(lambda: not any(map(is_running, pids)))
    assert after.result("b").output == "x" * 20_000
    assert len(ledger.lines) == 1

    large = after.call("echo", {"pad": "x" * 20_000}, id="large")
    after.client.submit(large)
    with pytest.raises(KernelError, match="INTERNAL"):  # It must not call this another input.
        before.client.submit(large)

import asyncio

import pytest

from tests.support.servers import TOOLS, Server, rule, run_cli
from toolkernel import Effect, ErrorKind, ExecutionContext, RetryPolicy
from toolkernel_server import PolicyDecision, embed

RULES = [
    rule('tool == "echo" && has(input.vip) && input.vip.level > 1', "allow"),
    rule('tool == "echo" && input.force', "deny", reason="No force"),
    rule('tool == "fs.read"', "deny"),
    rule('tool == "order" && input.qty > 100 && input.qty < 101', "approve"),
    rule('tool == "order" && input.qty > 100', "deny"),
    rule('tool == "order" && input.note.endsWith(".key")', "deny"),
    rule('context.caller_id == "intern" && scope == "default"', "deny", reason="Ask first"),
    rule('tool == "hang"', "allow", timeout=0.1),
    rule('tool == "save" && output.startsWith("art_")', "deny", phase="post", reason="Private"),
    rule('tool == "sh" && output.stdout.contains("secret")', "deny", phase="post"),
]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("policy"), "".join(RULES))
    yield server.start()
    server.close()


@pytest.mark.parametrize(
    ("tool_name", "input", "allowed"),
    [
        ("echo", {"force": False}, True),
        ("echo", {"force": True}, False),
        ("echo", {}, False),  # The rule cannot be evaluated, so the stricter reading holds.
        ("echo", {"force": "no"}, False),
        ("echo", {"force": True, "vip": {"level": 2}}, True),
        ("echo", {"force": True, "vip": "yes"}, False),  # An allow that cannot be evaluated.
        ("echo", {"force": False, "pad": "x" * 100_000}, True),
        ("order", {"qty": 1, "note": ""}, True),
        ("order", {"qty": "101", "note": ""}, False),  # The rule sees the repaired value.
        ("order", {"qty": 2**70, "note": ""}, False),
        ("order", {"qty": 1, "note": "a.txt\0.key"}, False),
        ("order", {"qty": 1, "note": "\\u0000"}, True),
        ("add", {"a": 2**70, "b": 1}, True),  # No rule needs its input.
    ],
)
def test_the_first_match_decides_and_doubt_denies(session, tool_name, input, allowed):
    result = session.execute(tool_name, input)
    assert result.is_success == allowed
    assert allowed or (result.error.kind, result.effect) == (ErrorKind.DENIED, Effect.NONE)


def test_a_rule_sees_the_real_name_and_the_context_and_can_tighten(session):
    [alias] = [spec.alias for spec in session.client.list_tools() if spec.name == "fs.read"]
    assert session.execute(alias).error.kind is ErrorKind.DENIED
    assert (
        "Ask first"
        in session.execute("charge", context=ExecutionContext(caller_id="intern")).content
    )
    assert "0.1 s" in session.execute("hang").content


def test_an_output_is_withheld_with_its_files(session):
    result = session.execute("save", {"data": "x"})
    assert (result.error.kind, result.effect) == (ErrorKind.DENIED, Effect.APPLIED)
    assert (result.output, result.artifacts, "Private" in result.content) == (None, (), True)
    failed = session.execute("sh", {"script": "echo sec''ret; exit 1"})
    assert failed.error.kind is ErrorKind.EXECUTION_ERROR
    assert "secret" not in repr(session.events())


@pytest.mark.parametrize(
    ("when", "cause"),
    [
        ("tool ==", "Syntax error"),
        ("inptu.a", "'inptu"),
        ("output.a", "'output"),
        ("1 + 1", "int"),
    ],
)
def test_a_rule_is_compiled_at_start_up(tmp_path, when, cause):
    (tmp_path / "toolkernel.toml").write_text(RULES[0] + rule(when, "deny"))
    done = run_cli("serve", "--listen", "127.0.0.1:0", cwd=tmp_path)
    assert (done.returncode, "rule 2" in done.stderr, cause in done.stderr) == (2, True, True)


async def engine(query):
    if query.tool == "echo":
        raise KeyError("the engine is broken")
    if query.tool == "add" and query.output == 13:
        return PolicyDecision("deny", "Unlucky")
    return PolicyDecision(timeout=0.1 if query.tool == "hang" else 3600, max_attempts=2)


@pytest.mark.slow
def test_an_engine_tightens_withholds_and_fails_closed(start_server, ledger):
    client = start_server(
        policy=f"{__file__}:engine", env={"PYTHONPATH": str(TOOLS.parents[2])}
    ).client()
    assert client.execute("echo").error.kind is ErrorKind.DENIED
    assert client.execute("add", {"a": 6, "b": 6}).is_success
    assert "Unlucky" in client.execute("add", {"a": 6, "b": 7}).content
    assert "0.1 s" in client.execute("hang").content
    client.execute(
        "fail", {"retryable": True, **ledger.noted}, retry=RetryPolicy(attempts=5, base=0)
    )
    assert len(ledger.lines) == 2


async def test_a_call_that_waited_is_checked_again(tmp_path, ledger):
    open_for_business = True

    async def hours(query):
        return PolicyDecision("allow" if open_for_business or query.phase == "post" else "deny")

    async with embed(TOOLS, store=tmp_path / "store.db", policy=hours) as kernel:
        calls = [asyncio.create_task(kernel.execute("one_by_one", ledger.held)) for _ in range(2)]
        await anext(kernel.watch(after_sequence=0, kinds=["tool_queued"]))
        open_for_business = False
        ledger.release()
        assert [result.is_success for result in await asyncio.gather(*calls)] == [True, False]

import asyncio
import uuid

import pytest

from tests.support.servers import TOOLS, Server, executor, rule, run_cli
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


SAYING = """
from toolkernel import ExecutionContext, ToolError, tool

async def say(context: ExecutionContext, where: str, words: list[str], output: object = "fine"):
    text = " ".join(words)
    if where == "error":
        raise ToolError(text)
    if where == "exception":
        raise ValueError(text)
    if where == "progress":
        context.progress(text, 0.5)
    if where == "file":
        context.artifacts.add(text, "data")
    if where == "live":
        context.stderr.write(text)
    return output

plain = tool(say, name="plain", expose_errors=True)
shaped = tool(say, name="shaped", expose_errors=True)
nested = tool(say, name="nested", expose_errors=True)
odd, listed = tool(say, name="odd"), tool(say, name="listed")
"""


POST_RULES = [
    rule('tool == "shaped" && output.size > 9', "deny", phase="post"),
    rule(
        'tool == "nested" && output.lines.exists(l, l.text.contains("KEY"))', "deny", phase="post"
    ),
    rule('tool == "odd" && output.text.trim().contains("KEY")', "deny", phase="post"),
    rule('tool == "listed" && output.is_public', "allow", phase="post"),
    rule('tool == "listed"', "deny", phase="post"),
    rule('type(output) == string && output.contains("PRIVATE KEY")', "deny", phase="post"),
]


async def test_a_post_rule_sees_all_that_the_tool_says(tmp_path):
    (tmp_path / "saying.py").write_text(SAYING)
    (config := tmp_path / "toolkernel.toml").write_text(
        executor("python", module="saying.py") + "".join(POST_RULES)
    )
    async with embed(config) as kernel:

        async def is_shown(tool, where, text, **more):
            """The input has the words apart, so that the events hold the text only if it leaks."""
            input, id = {"where": where, "words": text.split(), **more}, uuid.uuid4().hex
            result = await kernel.execute(tool, input, id=id)
            events = kernel.watch(after_sequence=0, call_id=id, stop_at_end=True)
            live = [piece async for piece in kernel.stream_output(id)]
            shown = repr([result, [event async for event in events], live])
            assert (text in shown) != ("withheld by policy" in shown or "withheld=True" in shown)
            return text in shown

        outputs = {"plain": "fine", "shaped": {"size": 1}, "nested": {"lines": []}}
        for where in ("error", "exception", "progress", "file", "live"):
            for tool, output in outputs.items():
                assert not await is_shown(tool, where, "a PRIVATE KEY", output=output), where
                assert await is_shown(tool, where, "all is well", output=output), (tool, where)
        for where in ("error", "progress", "live"):  # A rule that searches a field searches these.
            assert not await is_shown("nested", where, "a KEY", output={"lines": []}), where
        assert not await is_shown("odd", "error", "all is well")
        for where in ("file", "live"):  # The rule that denies all else has let this output by.
            assert await is_shown("listed", where, "all is well", output={"is_public": True})
        assert not await is_shown("listed", "error", "all is well")
        failed = await kernel.execute("plain", {"where": "error", "words": ["PRIVATE KEY"]})
        assert (failed.error.kind, failed.effect) == (ErrorKind.EXECUTION_ERROR, Effect.POSSIBLE)


@pytest.mark.parametrize("padding", [0, 256 * 1024 - 2])
async def test_a_post_rule_sees_a_standard_error_that_is_not_in_the_output(tmp_path, padding):
    script = f"head -c {padding} /dev/zero | tr '\\0' . >&2; printf $0 >&2; echo '[]'"
    (config := tmp_path / "toolkernel.toml").write_text(
        executor("command", name="list", argv=["sh", "-c", script, "{word}"], output="json")
        + rule('output.exists(each, each.contains("KEY"))', "deny", phase="post")
    )
    async with embed(config) as kernel:
        assert (await kernel.execute("list", {"word": "KEY"}, id="a")).output == []
        assert [piece.withheld async for piece in kernel.stream_output("a")] == [True]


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

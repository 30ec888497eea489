"""ReadOutput."""

import signal
import uuid
from itertools import accumulate, groupby

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import stateful_tools
from tests.support.browser import Browser
from tests.support.calls import Session, eventually, refusal
from tests.support.servers import Server, executor, rule, table, token
from toolkernel import RetryPolicy
from toolkernel_server.calls.chunks import artifact_id
from toolkernel_server.calls.request import CallKey
from toolkernel_server.redaction.scrubbing import Scrubber

LIMIT = 3_000_000
SH = ["sh", "-c", "{script}"]
CONFIG = "".join(
    [
        token("agent", roles=["execute", "watch", "operate"]) + token("other"),
        f"[limits]\nmax_output_bytes = {LIMIT}\n",
        *(executor("command", name=name, argv=SH) for name in ("sh", "ruled", "redacted")),
        executor("python", module=stateful_tools.__file__),
        table("[tools.redacted]", redact=["/output/stdout"]),
        rule('tool == "ruled" && output.stdout.contains("bad")', "deny", phase="post"),
    ]
)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("output"), CONFIG, test_tools=False, http=True)
    yield server.start()
    server.close()


@pytest.fixture
def session(server):
    return Session(server.client(token="agent"), uuid.uuid4().hex)


def read(session, id="c", **options):
    return session.client.stream_output(id, session_id=session.id, **options)


def joined(pieces):
    return b"".join(piece.data for piece in pieces)


def until(ledger):
    return f"until test -e {ledger.held['until']}; do sleep 0.01; done"


def test_it_comes_while_the_tool_runs_and_stays_afterwards(session, ledger, each_transport):
    script = f"echo one; {until(ledger)}; echo two >&2"
    session.submit("sh", {"script": script}, id="c", wait=False)
    first = next(pieces := read(session))
    assert (first.data, first.stream, session.get().result) == (b"one\n", "stdout", None)
    assert list(read(session, follow=False)) == [first]
    ledger.release()
    [second] = pieces
    assert (second.data, second.stream, second.offset) == (b"two\n", "stderr", 4)
    assert list(read(session)) == [first, second]
    assert joined(read(session, offset=2)) == joined(read(session, offset=-6)) == b"e\ntwo\n"
    for place in ({"offset": 9}, {"attempt": 2}):
        with refusal("OUT_OF_RANGE"):
            next(read(session, **place))
    with refusal("NOT_FOUND"):
        next(read(session, "unknown"))


def test_nothing_is_dropped_up_to_the_limit(session):
    session.submit("sh", {"script": "seq 300000"}, id="c", wait=False)
    pieces = list(read(session))
    assert joined(pieces).split() == [b"%d" % n for n in range(1, 300_001)]
    assert [p.offset for p in pieces[1:]] == list(accumulate(len(p.data) for p in pieces[:-1]))
    code = "for n in range(40): context.stdout.write(bytes(100_000))"
    assert session.execute("run", {"code": code}, id="over").is_success
    *kept, last = read(session, "over")
    assert (len(joined(kept)), last.truncated, last.offset) == (LIMIT, True, LIMIT)
    session.execute("sh", {"script": "head -c 600000 /dev/zero"}, id="escaped")
    assert list(read(session, "escaped"))[-1].truncated


def test_a_python_tool_keeps_the_order_of_its_streams(session):
    code = "for n in range(3000): print(n, file=context.stderr if n % 3 else context.stdout)"
    session.execute("run", {"code": code}, id="c")
    runs = [joined(run) for _, run in groupby(read(session), lambda piece: piece.stream)]
    assert runs[:3] == [b"0\n", b"1\n2\n", b"3\n"] and len(runs) == 2000


def test_a_secret_that_is_split_between_writes_is_masked(server, session, ledger):
    script = f"printf 'key: hush-'; {until(ledger)}; printf 'puppy, hu'"
    session.submit(
        "sh",
        {"script": script.replace("hush", "hu''sh")},
        id="c",
        wait=False,
        secrets={"key": "hush-puppy"},
    )
    assert next(pieces := read(session)).data == b"key: "
    ledger.release()
    assert joined(pieces) == b"[redacted], hu"
    assert b"hush-" not in server.stored_bytes()


@given(st.lists(st.text("ab-", min_size=1, max_size=10), min_size=1), st.lists(st.text("ab-")))
def test_masking_does_not_depend_on_how_the_text_is_split(secrets, writes):
    stream = (scrubber := Scrubber(secrets)).stream()
    shown = b"".join([*(stream.write(text.encode()) for text in writes), stream.end()])
    assert shown.decode() == scrubber.text("".join(writes))


def test_each_attempt_has_its_own(session, ledger):
    code = f"""
import os, time, toolkernel
is_again = os.path.exists({ledger.held["until"]!r})
context.stdout.write("second" if is_again else "first")
while not os.path.exists({ledger.held["until"]!r}): time.sleep(0.005)
if not is_again: raise toolkernel.ToolError("busy", retryable=True)
"""
    retry = RetryPolicy(attempts=2, base=0)
    session.submit("run", {"code": code}, id="c", wait=False, retry=retry)
    assert next(pieces := read(session)).data == b"first"
    ledger.release()
    assert [(piece.attempt, piece.offset, piece.data) for piece in pieces] == [(2, 0, b"second")]
    assert joined(read(session)) == b"second"
    assert joined(read(session, attempt=1, follow=False)) == b"first"


@pytest.mark.parametrize(
    ("tool", "word", "for_itself", "for_others"),
    [
        ("ruled", "good", True, True),
        ("ruled", "bad", False, False),
        ("redacted", "own", True, False),
    ],
)
def test_what_could_be_withheld_waits(server, session, ledger, tool, word, for_itself, for_others):
    session.submit(tool, {"script": f"printf {word}; {until(ledger)}"}, id="c", wait=False)
    while not (early := list(read(session, follow=False))):
        pass
    assert [(piece.withheld, piece.data) for piece in early] == [(True, b"")]
    with refusal("NOT_FOUND"):
        session.client.read_artifact(artifact_id(CallKey("acme", session.id, 0, "c"), 1))
    ledger.release()
    other = Session(server.client(token="other"), session.id)
    for reader, is_shown in ((session, for_itself), (other, for_others)):
        [piece] = read(reader)
        assert (piece.data, piece.withheld) == (word.encode() * is_shown, not is_shown)


def test_a_crash_keeps_what_was_stored_and_an_erasure_does_not(start_server):
    server = start_server(CONFIG, test_tools=False)
    session = Session(server.client(token="agent"), "s")
    for tool in ("ruled", "sh"):
        session.submit(tool, {"script": "echo per''sonal; sleep 600"}, id=tool, wait=False)
        while not list(read(session, tool, follow=False)):
            pass
    assert next(pieces := read(session, "sh")).data == b"personal\n"
    server.crash_and_restart()
    assert list(pieces) == [] and session.result("sh").is_unknown
    assert joined(read(session, "sh")) == b"personal\n"
    assert [piece.withheld for piece in read(session, "ruled")] == [True]
    session.client.delete_session("s")
    assert list(read(session, "sh")) == [] and b"personal" not in server.stored_bytes()


def test_the_command_line_and_the_console_show_it_as_text(server, session):
    script = r"""{"script": "printf '<b>\\033[2J'"}"""
    key = ("--session", session.id, "--token", "agent")
    assert server.cli("call", "sh", script, "--id", "c", *key).stderr == "<b>\\x1b[2J\n"
    assert server.cli("output", "c", *key).stdout == "<b>\x1b[2J"
    page = Browser(server, "agent").request(
        "GET", "/call", params={"id": "c", "session": session.id}
    )
    assert 'class="stdout">&lt;b&gt;<mark>⟨U+001B⟩</mark>[2J' in page.text


@pytest.mark.slow
def test_a_drain_stores_the_last_words_and_a_policy_engine_holds_them(start_server, tmp_path):
    engine = "from toolkernel_server import PolicyDecision\n"
    engine += "async def decide(query): return PolicyDecision('allow')"
    (tmp_path / "policy.py").write_text(engine)
    settings = {"policy": "policy.py:decide", "drain_timeout": 0, "kill_grace": 20}
    server = start_server(CONFIG, directory=tmp_path, test_tools=False, **settings)
    session = Session(server.client(token="agent"), "s")
    script = "trap 'echo last; exit' TERM; echo first; sleep 600 & wait"
    session.submit("sh", {"script": script}, id="c", wait=False)
    assert [piece.withheld for piece in eventually(lambda: list(read(session, follow=False)))] == [
        True
    ]
    server.signal(signal.SIGTERM)
    assert server.wait() == 0
    server.start()
    assert joined(read(session)) == b"first\nlast\n"

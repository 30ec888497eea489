"""No marked value reaches anybody who may not have it, by any way out of the server.

It fails for an RPC that has no probe, for a page that no link leads to, and for a text field that
no answer has filled. So whoever adds one of these must have the planted values pass through it.
"""

import os
import re
from contextlib import ExitStack

import pytest
from google.protobuf.descriptor import FieldDescriptor

from tests.operations.inbox import Inbox
from tests.security.leaks import planting, probes
from tests.support.calls import eventually
from tests.support.collector import Collector
from tests.support.endpoint import Endpoint
from tests.support.over_http import RPCS
from tests.support.servers import Server, run_cli
from toolkernel import EventKind
from toolkernel_server.api.rpcs import OPERATIONS
from toolkernel_server.transports.http.console.routes import Console

NOT_FILLED = {
    # The config and the credentials fill these, and never a call.
    *("GetCallResponse.sent_by_issuer", "GetCallerResponse.issuer"),
    *("ExecutionContext.capabilities", "ListScopesResponse.next_page_token"),
    *("ListCheckpointsResponse.next_page_token", "ReloadResponse.needs_restart"),
    *("ReloadResponse.added_tools", "ReloadResponse.removed_tools", "ReloadResponse.warnings"),
    # Only requests have this.
    "ToolCall.input",
}
# An approver reads the input of a call that asks for approval by these.
SHOW_APPROVERS_THE_INPUT = ("Decide", "GetCall")


def marks(found):
    """Return the marked values, without their endings, in anything that has a `repr`."""
    text = found.decode("latin-1") if isinstance(found, bytes) else repr(found)
    ends = (match.start() for match in re.finditer("-qzjx", text))
    kinds = r"(secret|redacted|late|asked|open)-[a-z0-9]+$"
    return {(re.search(kinds, text[max(0, end - 24) : end]) or ["cut"])[0] for end in ends}


def leaks(found, *allowed):
    return sorted(mark for mark in marks(found) if not mark.startswith(("open", *allowed)))


def holds_text(field):
    if (held := field.message_type) and held.file.package != "toolkernel.v1":
        return held.name not in ("Timestamp", "Duration")
    return field.type in (FieldDescriptor.TYPE_STRING, FieldDescriptor.TYPE_BYTES) or (
        held and held.GetOptions().map_entry
    )


def text_fields(message):
    for field in message.fields:
        if holds_text(field):
            yield f"{message.name}.{field.name}"
        elif field.message_type and field.message_type.file.package == "toolkernel.v1":
            yield from text_fields(field.message_type)


def filled_fields(message):
    for field, value in message.ListFields():
        yield f"{message.DESCRIPTOR.name}.{field.name}"
        if field.message_type and not holds_text(field):
            for each in [value] if hasattr(value, "ListFields") else value:
                yield from filled_fields(each)


def stored(server):
    """Return the bytes of the store's files, once its database has done what an erasure asks."""
    if "://" not in server.store:
        return server.stored_bytes()
    for statement in ("VACUUM FULL", "ANALYZE", "CHECKPOINT"):
        server.sql(statement)
    query = "SELECT pg_relation_filepath(oid) FROM pg_class WHERE relfilenode > 16383"
    paths = [server.cluster.directory / "data" / path for (path,) in server.sql(query)]
    statistics = server.sql("SELECT pg_stats::text FROM pg_stats WHERE schemaname = 'public'")
    as_bytes = re.sub(r"\\+x(\w+)", lambda hex: repr(bytes.fromhex(hex[1])), repr(statistics))
    return b"".join(path.read_bytes() for path in paths) + as_bytes.encode()


@pytest.fixture
def world(tmp_path):
    with ExitStack() as stack:
        site, provider, inbox, collector = map(
            stack.enter_context,
            (Endpoint(planting.Upstream), planting.QuotingProvider(), Inbox(), Collector()),
        )
        config = planting.config(tmp_path, site, provider)
        config += inbox.config(scope="acme", kinds=list(EventKind))
        env = collector.env(OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT="true")
        server = Server(
            tmp_path, config, env=env | planting.ENVIRONMENT, test_tools=False, http=True
        )
        stack.callback(server.close)
        yield server.start(), config, inbox, collector


@pytest.mark.slow
def test_nothing_that_is_planted_leaks(world):
    server, config, inbox, collector = world
    planted = planting.Planted(server)
    own = marks(planted.answers)
    assert own >= {"redacted-input", "redacted-output", "late-output", "open-setting"}
    assert not [mark for mark in own if mark.startswith("secret")]
    for answer in planted.answers:
        if getattr(answer, "call", None) and answer.call.id in planting.UPSTREAM_TOOLS:
            assert "[redacted]" in answer.result.content, answer

    server.configure(config + planting.LATE_REDACT, test_tools=False)
    server.client(token="root").reload()
    probing = probes.Probes(server, planted)
    *reads, erasure = [name for name in vars(probes.Probes) if name[0].isupper()]
    assert {*reads, erasure} == set(OPERATIONS), "each RPC needs a probe"
    for name in reads:
        probing.send(name)
    for name, answers in probing.answers.items():
        allowed = ["asked"] if name in SHOW_APPROVERS_THE_INPUT else []
        assert not leaks([each.SerializeToString() for each in answers], *allowed), name
    assert not leaks(probing.refusals)
    for name in ("GetCall", "ListCalls", "WatchEvents", "ReadOutput", "ReadArtifact"):
        assert "open-input" in marks(probing.answers[name]), f"{name} hides what is not secret"

    colleague = server.client(token="colleague")
    for mark in own - {"cut"} | {"late-input", "asked-input"}:
        page = colleague.list_calls(text=f"{mark}-qzjx", with_count=True)
        assert not page.is_incomplete and page.count == len(page.calls)
        assert mark.startswith("open") or not page.calls, mark
    assert colleague.list_calls(text="open-input").calls

    for answers in (probes.over_mcp(server, planted), probes.over_agui(server, planted)):
        assert "[redacted]" in (text := repr(list(answers))) and not leaks(text)
    shown = set()
    for path, response in probes.pages(server):
        assert not leaks(response.content, "asked"), response.url
        assert response.status_code in (200, 403, 404), response.url
        shown |= {path} if response.is_success else set()
    routes = {path for path, (methods, _) in Console(None).routes().items() if "GET" in methods}
    assert shown >= {path for path in routes if not path.startswith("/assets/")}

    # These three went out before the reload, so they may have what it has redacted since.
    events = sum(len(each.events) for each in probing.answers["WatchEvents"])
    eventually(lambda: len(inbox.requests) >= events)
    spans = collector.spans(len(planted.calls))
    for sent in ([body for *_, body in inbox.requests], spans, server.log):
        assert not leaks(sent, "late", "cut")
        assert "open-input" in marks(sent)
    assert "logged [redacted]" in server.log and "DB_PASSWORD': '[redacted]" in server.log
    checked = run_cli("check", cwd=server.directory, env=os.environ | planting.ENVIRONMENT)
    assert "/nowhere/[redacted]" in checked.stdout and not leaks(checked)

    before = marks(files := stored(server))
    assert b" open input qzjx" in files, "the index of words is among what is searched"
    assert {"open-input", "redacted-input", "redacted-output"} <= before
    assert not [mark for mark in before if mark.startswith("secret")]
    for name in (erasure, "ListCalls"):
        probing.send(name)
    assert b"qzjx" not in stored(server)  # In the index, a mark's last word stands alone.

    assert not [name for name, answers in probing.answers.items() if not answers], probing.refusals
    answers = (each for answers in probing.answers.values() for each in answers)
    filled = {name for answer in answers for name in filled_fields(answer)}
    fields = {name for rpc in RPCS.values() for name in text_fields(rpc.output_type)}
    assert fields - filled == NOT_FILLED, "each text field needs a probe that fills it"

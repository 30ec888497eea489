"""Rules, engines, approvers and business keys see the defaults that will apply."""

import json
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from tests.support.listed_tools import Local, described, serving
from tests.support.servers import rule, table
from toolkernel import Decision, ToolCall
from toolkernel._shared.tool import ToolMark
from toolkernel.v1 import kernel_pb2
from toolkernel_server import PolicyDecision
from toolkernel_server.executors.python.functions import ToolFunction
from toolkernel_server.transports.mcp.approvals import question_about


class Line(BaseModel):
    qty: int = 1


class Card(BaseModel):
    kind: Literal["card"]
    fee: int = 2


class Cash(BaseModel):
    kind: Literal["cash"]
    fee: int = 0


class Options(BaseModel):
    wipe: bool = True


def order(
    force: bool = True,
    note: str = "",
    limit: int | None = None,
    lines: list[Line] = Field(default_factory=list),  # noqa: B008
    by: Card | Cash | None = None,
    options: Options = Field(default_factory=Options),  # noqa: B008
): ...


SCHEMA = ToolFunction(order, ToolMark(None, None, {})).describe().input_schema
TOOL = Local(described("order", SCHEMA))
MATCHES = [
    ("has(input.force) && input.force", {}, {"force": False}),
    ("input.options.wipe", {}, {"options": {"wipe": False}}),
    ("input.lines.exists(l, l.qty == 1)", {"lines": [{"qty": 2}, {}]}, {}),
    ("input.by.fee > 0", {"by": {"kind": "card"}}, {"by": {"kind": "cash"}}),
    ("input.limit == null", {}, {"limit": 1}),
    ("has(input.limit) && input.limit > 9", {"limit": 10}, {}),
    ("input.?limit.orValue(0) > 9", {"limit": 10}, {}),
    # A rule that only asks whether a field was sent keeps its meaning.
    ("has(input.note)", {"note": ""}, {}),
    ('!("note" in input)', {}, {"note": ""}),
]


async def test_each_rule_sees_them_and_the_tool_does_not(tmp_path):
    text = "".join(
        rule(f"context.turn == {n} && {when}", "deny") for n, (when, *_) in enumerate(MATCHES)
    )
    async with serving(text, tmp_path, TOOL) as kernel:
        for turn, (when, denied, allowed) in enumerate(MATCHES):
            result = await kernel.execute("order", denied, turn=turn)
            assert result.error.message == f"The call is denied by policy: rule {turn + 1}", when
            assert (await kernel.execute("order", allowed, turn=turn)).output == allowed, when


async def test_a_rule_in_a_process_and_an_engine_see_them_in_a_large_input(tmp_path):
    seen = []

    async def engine(query):
        seen.append(query.input)
        return PolicyDecision()

    large = {"note": "x" * 50_000, "lines": [{}]}
    async with serving(
        rule("has(input.force) && input.force", "deny"), tmp_path, TOOL, policy=engine
    ) as kernel:
        assert (await kernel.execute("order", large)).error.message.endswith("rule 1")
        assert (await kernel.execute("order", large | {"force": False})).is_success
    assert (seen[0]["lines"], seen[0]["limit"]) == ([{"qty": 1}], None)


async def test_an_engine_sees_every_digit(tmp_path):
    seen, amount = [], "12345678901234567.89"

    async def engine(query):
        seen.append(str((query.output or query.input)["amount"]))
        return PolicyDecision()

    async with serving("", tmp_path, Local(described("order")), policy=engine) as kernel:
        assert (await kernel.execute("order", f'{{"amount": {amount}}}')).is_success
    assert seen == [amount, amount]


async def test_an_approver_is_shown_them_beside_the_exact_input(tmp_path):
    sent = {"note": "", "limit": 1, "by": {"kind": "card"}, "lines": [{}, {}]}
    async with serving(rule("input.force", "approve"), tmp_path, TOOL) as kernel:
        call = ToolCall.of("order", sent, id="c")
        paused = (await kernel.submit(call, through_approvals=False)).call
        assert (paused.input, json.loads(paused.approval.defaults_json)) == (
            sent,
            {"/force": True, "/options": {"wipe": True}, "/by/fee": 2, "/lines/*/qty": 1},
        )
        [event] = [each async for each in kernel.watch(after_sequence=0, stop_at_end=True)]
        assert event.call.approval == paused.approval
        await kernel.decide("c", Decision.APPROVE)
        assert (await kernel.submit(call)).result.output == sent


@pytest.mark.parametrize(
    ("pointers", "first", "second", "runs"),
    [
        (["/input/note", "/input/force"], {"note": "a"}, {"note": "a", "force": True}, False),
        (["/input/note", "/input/force"], {"note": "a"}, {"note": "a", "force": False}, True),
        (["/input/options/wipe"], {}, {"options": {"wipe": True}}, False),
        (["/input/note"], {}, {"limit": 1}, True),
    ],
)
async def test_a_business_key_counts_them(tmp_path, pointers, first, second, runs):
    async with serving(table("[tools.order]", unique_by=pointers), tmp_path, TOOL) as kernel:
        assert (await kernel.execute("order", first)).is_success
        assert (await kernel.execute("order", second)).is_success == runs


@pytest.mark.slow
def test_the_command_the_console_and_mcp_show_them(start_server):
    server = start_server(rule('tool == "fail"', "approve"), http=True)
    server.client().submit(ToolCall.of("fail", id="c"), through_approvals=False)
    stored = server.stub().GetCall(kernel_pb2.GetCallRequest(call={"id": "c"}))
    assert '"/times":999' in question_about(stored.call)
    assert '"/times":999' in server.cli("approve").stdout
    assert '"/times":999' in server.cli("show", "c").stdout
    assert "/times" in server.http().get(server.console_url, follow_redirects=True).text

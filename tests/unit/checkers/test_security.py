"""Each rule of soak/checkers/security.py rejects a planted history, and passes a sound one."""

from tests.support.histories import DECLINED, SUCCESS, call, check, rules
from toolkernel import (
    ToolResult,
)


@rules(
    (
        "rival saw",
        call(SUCCESS).edit(lambda p: p.add(watched={"rival": p.events})),
        call(SUCCESS).add(watched={"rival": []}),
    ),
    (
        "given the output of rival:1",
        call(SUCCESS).add(answers=[("acme:1", ToolResult.success("rival:1"))]),
        call(SUCCESS),
    ),
)
def test_scoped(sign, planted, sound):
    check("scoped", sign, planted, sound)


def transfer(decision, approved_at):
    planter = call(f"asked {decision} {SUCCESS}", tool="transfer")
    return planter.add(approvals={"acme:1": approved_at} if approved_at else {})


@rules(
    ("before anyone had approved", transfer("approved", None), transfer("approved", 1)),
    ("before anyone had approved", transfer("approved", 9), transfer("approved", 1)),
    ("without a recorded approval", transfer("refused", 1), transfer("approved", 1)),
)
def test_approved(sign, planted, sound):
    check("approved", sign, planted, sound)


def with_secret(text):
    """The error's message in this history is "failed"."""
    return call(DECLINED).edit(lambda planter: setattr(planter.history, "secret", text))


@rules(
    ("in the event", with_secret("failed"), with_secret("hush")),
    ("in the result", with_secret("failed"), with_secret("hush")),
    ("in the table", call(SUCCESS).add(places_with_secret=["the table calls"]), call(SUCCESS)),
)
def test_secrets(sign, planted, sound):
    check("secrets", sign, planted, sound)

"""Each rule of soak/checkers/log.py rejects a planted history, and passes a sound one."""

from msgspec.structs import replace

from soak.history import McpAnswer, Reread
from tests.support.histories import (
    SUCCESS,
    call,
    check,
    rules,
)
from toolkernel import (
    ToolResult,
)


def test_logged():
    other = replace(ToolResult.success("acme:1"), duration=1)
    check("logged", "does not have", call(SUCCESS).add(answers=[("acme:1", other)]), call(SUCCESS))


def test_logged_over_mcp():
    def told(effect):
        return call(SUCCESS).add(mcp_answers=[McpAnswer("acme:1", "success", effect, "")])

    check("logged", "over MCP", told("none"), told("applied"))


def watching(pick):
    planter = call(SUCCESS)
    return planter.add(watched={"acme": pick(planter.events)})


def rereading(pick, prunable_before=0):
    planter = call(SUCCESS).call(SUCCESS, "2")
    return planter.add(rereads=[Reread("acme", 1, pick(planter.events), prunable_before)])


@rules(
    ("once and in order", watching(lambda all: all[1:]), watching(list)),
    ("once and in order", watching(lambda all: all[::-1]), watching(list)),
    ("once and in order", watching(lambda all: all + all[-1:]), watching(list)),
    ("silent gap", rereading(lambda all: all[2:], 5), rereading(lambda all: all[1:], 5)),
    ("within their retention", rereading(lambda _: None, 3), rereading(lambda _: None, 5)),
)
def test_resumable(sign, planted, sound):
    check("resumable", sign, planted, sound)

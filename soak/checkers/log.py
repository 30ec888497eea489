"""The promises about the store's log: Logged and Resumable."""

from collections.abc import Iterator

from msgspec.structs import replace

from soak.history import CallName, History, time_of
from toolkernel import Effect, ToolFinished, ToolResult

_FINDINGS = {
    Effect.APPLIED: "found to have taken effect",
    Effect.NONE: "found to have had no effect",
}


def logged(history: History) -> Iterator[str]:
    for mark, result in history.answers:
        call = history.calls.get(CallName(mark))
        found = call and history.resolution_of(call)
        is_retold = call and found and is_told_as_resolved(call.result, found.effect, result)
        if call is None or not (call.result == result or is_retold):
            yield f"{mark} was given a result that the store does not have"
    for mark, *told in history.mcp_answers:
        stored = (call := history.calls.get(CallName(mark))) and call.result
        if not stored or told != [stored.outcome, stored.effect, stored.content]:
            yield f"{mark} was given a result over MCP that the store does not have"


def is_told_as_resolved(stored: ToolResult | None, found: Effect, told: ToolResult) -> bool:
    """The answer for a resolved call is its result, with a content that gives the finding."""
    is_the_same = stored and replace(stored, content=told.content) == told
    return bool(is_the_same) and _FINDINGS[found] in told.content


def resumable(history: History) -> Iterator[str]:
    for tenant, stored in history.stored.items():
        sequences = [event.sequence for event in stored]
        if history.watched[tenant] != stored or sequences != sorted(set(sequences)):
            yield f"the watcher of {tenant} did not get each event once and in order"
    for tenant, after, events, prunable_before in history.rereads:
        expected = [event for event in history.stored[tenant] if event.sequence > after]
        if events is None:
            endings = (time_of(event) for event in expected if isinstance(event, ToolFinished))
            if not any(ended < prunable_before for ended in endings):
                yield f"events of {tenant} after {after} were pruned within their retention"
        elif events != expected:
            yield f"a read of the log of {tenant} from {after} has a silent gap, or other events"

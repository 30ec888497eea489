"""The promises about the store's log: Logged and Resumable."""

from collections.abc import Iterator

from soak.history import CallName, History, time_of
from toolkernel import ToolFinished


def logged(history: History) -> Iterator[str]:
    for mark, result in history.answers:
        call = history.calls.get(CallName(mark))
        if call is None or call.result != result:
            yield f"{mark} was given a result that the store does not have"
    for mark, *told in history.mcp_answers:
        stored = (call := history.calls.get(CallName(mark))) and call.result
        if not stored or told != [stored.outcome, stored.effect, stored.content]:
            yield f"{mark} was given a result over MCP that the store does not have"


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

"""A run's ledger, with each entry put into words."""

from contextlib import aclosing
from typing import Any, NamedTuple

from toolkernel import LedgerEntry, LedgerEntryType
from toolkernel._shared import exact_json, plan_wire
from toolkernel.v1 import plan_pb2
from toolkernel_server.transports.http.console.rendering import Page
from toolkernel_server.transports.http.console.visit import Visit

_PAGE = 50
_ENDINGS = {
    "succeeded": ("It succeeded.", "succeeded"),
    "failed": ("It failed.", "failed"),
    "lost": ("It is in doubt, and may have acted.", "lost"),
    "cancelled": ("It was cancelled.", "cancelled"),
    "skipped": ("It was skipped.", ""),
    "compensated": ("It was undone.", "compensated"),
    "compensation_failed": ("It could not be undone.", "failed"),
}


class Line(NamedTuple):
    entry: LedgerEntry
    task_id: str
    sentence: str
    tone: str
    """This is the CSS class of a state."""
    quote: str
    """This is the entry's reason, error, expression, input or output."""


async def show(visit: Visit) -> Page:
    run_id, after = visit.text("id"), max(visit.number("after"), 0)
    first_page = plan_pb2.GetRunRequest(run_id=run_id, page_size=1)
    run = plan_wire.read_run([(await visit.transport.unary("GetRun", first_page)).run])
    entries: list[LedgerEntry] = []
    async with aclosing(visit.kernel.plans.ledger(run_id, after_index=after)) as ledger:
        async for entry in ledger:
            if len(entries) > _PAGE:
                break
            entries.append(entry)
    lines, has_more = [*map(_line, entries[:_PAGE])], len(entries) > _PAGE
    return Page("ledger", run=run, lines=lines, after=after, has_more=has_more, page_size=_PAGE)


def _line(entry: LedgerEntry) -> Line:
    details = entry.details
    texts = ("error", "message", "reason", "guard", "expression", "output_json")
    quote = next((str(details[key]) for key in texts if details.get(key)), "")
    if details.get("input"):
        quote = exact_json.encode(details["input"]).decode()
    task_id = str(details.get("task_id") or details.get("target") or "")
    return Line(entry, task_id, *_in_words(entry.type, details), quote)


def _in_words(type: LedgerEntryType, details: dict[str, Any]) -> tuple[str, str]:
    match type:
        case LedgerEntryType.PLAN_SELECTED if details.get("resumed"):
            leave = ", with leave to repeat calls in doubt" if details.get("retry_lost") else ""
            return f"The run was resumed{_by(details.get('resumed_by'))}{leave}.", ""
        case LedgerEntryType.PLAN_SELECTED:
            return "The run began.", ""
        case LedgerEntryType.GUARD_EVAL:
            verdict = "held" if details.get("holds") else "did not hold"
            return f"The guard on its edge from {details.get('source')} {verdict}.", ""
        case LedgerEntryType.VERIFICATION if details.get("holds"):
            return "Its check held.", ""
        case LedgerEntryType.VERIFICATION:
            return "Its check did not hold.", "failed"
        case LedgerEntryType.POLICY_PRE | LedgerEntryType.POLICY_POST:
            return _verdict(details, "call" if type is LedgerEntryType.POLICY_PRE else "output")
        case LedgerEntryType.ERROR:
            ending = "was cancelled" if details.get("cancelled") else "stopped"
            return f"The run {ending}.", "cancelled" if details.get("cancelled") else "failed"
        case _:
            return _step(details, is_undoing=type is LedgerEntryType.COMPENSATION)


def _verdict(details: dict[str, Any], subject: str) -> tuple[str, str]:
    if details.get("awaiting"):
        return "It asked for approval.", "awaiting_approval"
    is_allowed, tone = details.get("allow"), "" if details.get("allow") else "failed"
    if "decided_by" not in details:
        return f"The policy {'allowed' if is_allowed else 'refused'} its {subject}.", tone
    if not details["decided_by"]:
        return "Nobody decided on it.", tone
    return f"It was {'approved' if is_allowed else 'denied'}{_by(details['decided_by'])}.", tone


def _step(details: dict[str, Any], *, is_undoing: bool) -> tuple[str, str]:
    if "resolved" in details:
        return "It went on from its call's resolution.", ""
    if "state" not in details:
        verb = "Undoing it began" if is_undoing else "It started"
        return f"{verb}, with a call of {details.get('tool_name')}.", ""
    state = "lost" if details.get("in_doubt") else details["state"]
    if is_undoing and state == "lost":
        return "Its undoing is in doubt.", "lost"
    return _ENDINGS.get(state, (f"It ended as {state}.", ""))


def _by(name: object) -> str:
    return f" by {name}" if name else ""

"""Short ways to make the inbox's cards, and to name their parts."""

from toolkernel import ExecutionContext

APPROVE, DENY, REASON = "[value=approve]", "[value=deny]", "[name=reason]"


def order(session, *ids, **input):
    context = ExecutionContext(assistant_message="I will order it.")
    for id in ids:
        session.submit("order", {"qty": 1, "note": id, **input}, id=id, context=context, wait=False)


def card(id, part=""):
    return f'article[id*="?id={id}&"] {part}'.strip()


def decisions(session):
    approvals = {call.id: call.approval for call in session.client.list_calls().calls}
    return {
        id: (approval.decision, approval.decision_reason)
        for id, approval in approvals.items()
        if approval and approval.decision
    }

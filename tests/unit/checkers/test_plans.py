"""Each rule of soak/checkers/plans.py rejects a planted history, and passes a sound one."""

from tests.support.histories import DECLINED, HUNG, LATE, NEVER_RAN, SUCCESS, check, rules, task


def charged_again(first, key, *, retry_lost, tool="charge"):
    run = task(first, key="a", tool=tool).end("failed", "failed").resume(retry_lost=retry_lost)
    return run.task(SUCCESS, -2, key).end("succeeded", "succeeded")


def refunded_again(first, key, *, retry_lost, state="lost"):
    run = task(SUCCESS).undo(first, key="a").end(state).resume(retry_lost=retry_lost)
    return run.undo(SUCCESS, -2, key).end("compensated")


def fetched_thrice(second, key):
    run = task(HUNG, key="a", tool="fetch").end("failed", "failed").resume()
    run.task(second, -2, "a").end("failed", "failed").resume()
    return run.task(SUCCESS, -3, key).end("succeeded", "succeeded")


def charged_after_a_refund(key):
    run = task(SUCCESS, key="a").undo(SUCCESS).end("compensated").resume()
    return run.task(SUCCESS, -2, key).end("succeeded", "succeeded")


def charged_after_a_cancel(key):
    run = task(HUNG, key="a").end("failed", "failed").resume(retry_lost=True)
    run.task(NEVER_RAN, -2).end("cancelled").resume(retry_lost=True).cancel("r", at=1)
    return run.task(SUCCESS, -3, key).end("succeeded", "succeeded")


def undone(story, state):
    return task(SUCCESS).undo(story).end(state)


def resumed(story, tool="charge", **resume):
    return task(story, tool=tool).end("failed", "failed").resume(**resume)


@rules(
    (
        "charge (turn -2) repeated its effect",
        charged_again(LATE, "b", retry_lost=False),
        charged_again(LATE, "b", retry_lost=True),
    ),
    (
        "undo (turn -2) repeated its effect",
        refunded_again(LATE, "b", retry_lost=False, state="compensation_failed"),
        refunded_again(DECLINED, "b", retry_lost=False, state="compensation_failed"),
    ),
    (
        "charge (turn -2) has a new idempotency key",
        charged_again(HUNG, "b", retry_lost=True),
        charged_again(HUNG, "a", retry_lost=True),
    ),
    (
        "has a new idempotency key",
        charged_again(HUNG, "b", retry_lost=False, tool="fetch"),
        charged_again(HUNG, "a", retry_lost=False, tool="fetch"),
    ),
    (
        "undo (turn -2) has a new idempotency key",
        refunded_again(HUNG, "b", retry_lost=True),
        refunded_again(HUNG, "a", retry_lost=True),
    ),
    ("(turn -3) repeated its effect", fetched_thrice(HUNG, "b"), fetched_thrice(HUNG, "a")),
    ("(turn -3) has a new", fetched_thrice(DECLINED, "b"), fetched_thrice(DECLINED, "a")),
    ("(turn -3) has a new", charged_after_a_cancel("b"), charged_after_a_cancel("a")),
    (
        "kept its idempotency key",
        charged_again(DECLINED, "a", retry_lost=False),
        charged_again(DECLINED, "b", retry_lost=False),
    ),
    ("succeeded, though", charged_after_a_refund("a"), charged_after_a_refund("b")),
    (
        "succeeded, though",
        undone(LATE, "compensation_failed").resume().end("succeeded", "succeeded"),
        undone(DECLINED, "compensation_failed").resume().end("succeeded", "succeeded"),
    ),
    ("returned a success", undone(LATE, "compensation_failed"), undone(LATE, "compensated")),
    ("did not return a success", undone(DECLINED, "compensated"), undone(SUCCESS, "compensated")),
    ("never reported, and", undone(HUNG, "compensation_failed"), undone(HUNG, "lost")),
    ("was accepted", resumed(HUNG), resumed(HUNG, refused=True)),
    ("was accepted", resumed("started kill_server lost"), resumed(DECLINED)),
    ("nothing in it is in doubt", resumed(DECLINED, refused=True), resumed(LATE, refused=True)),
    ("nothing in it is in doubt", resumed(HUNG, "fetch", refused=True), resumed(HUNG, "fetch")),
    (
        "refused despite retry_lost",
        resumed(HUNG, retry_lost=True, refused=True),
        resumed(HUNG, retry_lost=True),
    ),
)
def test_plans(sign, planted, sound):
    check("plans", sign, planted, sound)

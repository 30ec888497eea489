"""Each rule of soak/checkers/reconcilers.py rejects a planted history, and passes a sound one."""

from tests.support.histories import call, check, rules

FOUND = "started kill_server reconciling questioned found"
NOT_FOUND = "reconciling questioned not_found"
VOIDED = "reconciling questioned voided"
AGAIN = "retrying started completed"
NOT_ACTED = "settled as that it had not acted"
IN_DOUBT = "settled as in doubt"


def payment(story, charges=1, *, tool="pay", timeout=3, lease=None, attempts=1):
    planter = call(story, tool=tool, timeout=timeout, attempts=attempts)
    return planter.add(charges={"acme:1": charges}).set(lease=lease)


def lost(ending, charges=1, **options):
    """The question comes three seconds after the start."""
    return payment(f"started kill_server {NOT_FOUND} {ending}", charges, **options)


def timed_out(answer, ending, charges=1, **options):
    return payment(f"started {answer} {ending}", charges, timeout=1, **options)


def lost_often(times):
    story = f"started kill_server {VOIDED} retrying " * (times - 1)
    return payment(f"{story} started kill_server {VOIDED} failed:none", 0)


@rules(
    (
        "explains that",
        payment("started reconciling questioned found completed"),
        timed_out("reconciling questioned found", "completed"),
    ),
    *(
        ("explains that", payment(f"{story} completed"), payment(f"{FOUND} completed"))
        for story in (FOUND.replace("kill_server", fault) for fault in ("reload", "kill_server@b"))
    ),
    ("was not asked", payment("started kill_server lost"), lost("lost", lease=1)),
    ("was not asked", timed_out("", "timed_out"), timed_out(NOT_FOUND, "timed_out")),
    (
        "never asked",
        payment("started kill_server reconciling lost"),
        payment("started kill_server reconciling kill_server lost"),
    ),
    ("that it had acted, on the answer not_found", lost("completed"), lost(AGAIN)),
    (IN_DOUBT, payment(f"{FOUND} cancel cancelled"), payment(f"{FOUND} cancel cancelled:applied")),
    (IN_DOUBT, payment(f"{FOUND} kill_server@b lost"), payment(f"{FOUND} kill_server lost")),
    (IN_DOUBT, lost("lost"), payment("started kill_server reconciling questioned lost")),
    (IN_DOUBT, lost("lost", timeout=9), lost(f"{NOT_FOUND} {AGAIN}", timeout=6)),
    (IN_DOUBT, lost("lost", tool="put", lease=1), lost(AGAIN, tool="put", lease=1, timeout=9)),
    (IN_DOUBT, lost("lost", tool="put", lease=1), lost("cancel lost", tool="put", lease=1)),
    (IN_DOUBT, timed_out(VOIDED, "timed_out", 0), timed_out(VOIDED, AGAIN)),
    (NOT_ACTED, lost(AGAIN, timeout=3.5), lost(AGAIN, timeout=3)),
    (
        NOT_ACTED,
        lost(AGAIN).set(dispatches={("acme:1", 0): 1.5}),
        lost(AGAIN, timeout=9).set(dispatches={}),
    ),
    (NOT_ACTED, lost(AGAIN, lease=1), lost("lost", lease=1)),
    (NOT_ACTED, lost("cancel cancelled:none", 0, lease=1), lost("cancel cancelled:none", 0)),
    (NOT_ACTED, lost(AGAIN, tool="pay_remotely"), lost("lost", tool="pay_remotely")),
    (
        NOT_ACTED,
        payment(f"started freeze reconciling@b questioned not_found {AGAIN}", lease=1),
        payment(f"started freeze reconciling@b questioned voided {AGAIN}", lease=1),
    ),
    (
        NOT_ACTED,
        payment(f"started kill_worker {NOT_FOUND} {AGAIN}", tool="pay_in_process", timeout=9),
        payment(f"started kill_worker {NOT_FOUND} {AGAIN}", tool="pay_in_process", lease=1),
    ),
    (NOT_ACTED, timed_out(NOT_FOUND, AGAIN, attempts=2), timed_out(NOT_FOUND, "timed_out")),
    (
        NOT_ACTED,
        timed_out(NOT_FOUND, AGAIN, tool="put"),
        timed_out(NOT_FOUND, AGAIN, tool="put", attempts=2),
    ),
    (
        "that it had acted, on the answer questioned",
        payment(f"{FOUND} questioned completed").set(servers={7: "a", 8: "b"}),
        payment(f"{FOUND} questioned@b completed").set(servers={7: "a", 8: "b"}),
    ),
    (
        "that it had acted, on the answer not_found",
        timed_out(NOT_FOUND, "timed_out:applied", tool="put", attempts=2),
        timed_out(f"retrying started {NOT_FOUND}", "timed_out:applied", tool="put", attempts=2),
    ),
    ("was not started again", lost_often(3), lost_often(4)),
    ("timed out, and ended as UNKNOWN", timed_out(NOT_FOUND, "lost"), lost("lost", lease=1)),
)
def test_reconciled(sign, planted, sound):
    check("reconciled", sign, planted, sound)


def test_a_call_is_recovered_three_times_at_most():
    story = f"started kill_server {VOIDED} retrying " * 4 + "started completed"
    check("once", "without a reason", payment(story, attempts=2), lost_often(4))

"""Each rule of soak/checkers/batches.py rejects a planted history, and passes a sound one."""

from tests.support.histories import DECLINED, SUCCESS, Planter, call, check, rules


def side_by_side(ids):
    planter = Planter()
    for story in ("started acted", "returned completed"):
        for id in ids:
            planter.call(story, id)
    return planter


def second_runs_on(ending):
    return call("started acted", "2").call(DECLINED).call(f"returned {ending}", "2")


@rules(
    (
        "acme:2 started behind 1",
        call(SUCCESS, "2").call(SUCCESS).batch("12", 1),
        call(SUCCESS).call(SUCCESS, "2").batch("12", 1),
    ),
    ("behind 2", side_by_side("123").batch("123", 2), side_by_side("123").batch("123", 3)),
    (
        "behind 1",
        side_by_side("12").batch("12", 1, attached="1"),
        side_by_side("12").batch("12", 1, attached="2"),
    ),
    (
        "tool_started after acme:1 failed",
        call(DECLINED).call(SUCCESS, "2").batch("12", 1, fail_fast=True),
        call(DECLINED).call(SUCCESS, "2").batch("12", 1, fail_fast=False),
    ),
    (
        "tool_completed after acme:1 failed",
        second_runs_on("completed").batch("12", fail_fast=True),
        second_runs_on("cancelled:applied").batch("12", fail_fast=True),
    ),
    (
        "after acme:1 failed",
        second_runs_on("completed").batch("12", fail_fast=True, attached="1"),
        second_runs_on("completed").batch("12", fail_fast=True, attached="2"),
    ),
)
def test_batches(sign, planted, sound):
    check("batches", sign, planted, sound)

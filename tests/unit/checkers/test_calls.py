"""Each rule of soak/checkers/calls.py rejects a planted history, and passes a sound one."""

import pytest
from msgspec.structs import replace

from soak.history import FaultKind
from tests.support.histories import (
    DECLINED,
    HUNG,
    LATE,
    NEVER_RAN,
    SUCCESS,
    call,
    check,
    rules,
    task,
)
from toolkernel import (
    ToolResult,
)


def again(times, between):
    return f"started acted {between} retrying " * times + SUCCESS


def versions(planter, *are_idempotent):
    """Have each run of the tool say whether its version was idempotent."""
    reports, runs = planter.history.reports, iter(are_idempotent)
    for place, report in enumerate(reports):
        if report.step == "acted":
            reports[place] = report._replace(is_idempotent=next(runs))
    return planter


def with_a_secret(story, secrets_timeout=3):
    return call(story, tool="log_in").set(secrets_timeout=secrets_timeout)


@rules(
    (
        "ran 50 times, and has 1 TOOL_STARTED",
        call(f"started {'acted ' * 50} returned completed", tool="fetch"),
        call(SUCCESS, tool="fetch"),
    ),
    (
        "started 50 times, with a policy",
        call(again(49, "kill_server"), tool="fetch"),
        call(again(3, "kill_server"), tool="fetch"),
    ),
    (
        "started 6 times, with a policy of 2",
        call("started raised retrying " + again(4, "kill_server"), tool="fetch", attempts=2),
        call("started raised retrying " + again(3, "kill_server"), tool="fetch", attempts=2),
    ),
    (
        "is not idempotent",
        call(again(1, "restart_server")),
        call(f"started restart_server retrying {SUCCESS}"),
    ),
    ("without a reason", call(again(1, ""), tool="fetch"), call(again(1, "freeze"), tool="fetch")),
    (
        "without a reason",
        call(f"started kill_server retrying {SUCCESS}"),
        call("started kill_server lost"),
    ),
    (
        "without a reason",
        call(f"started busy retrying {SUCCESS}"),
        call(f"started busy retrying {SUCCESS}", attempts=2),
    ),
    (
        "without a reason",
        call(again(1, ""), tool="fetch", attempts=2),
        call(again(1, ""), tool="fetch", attempts=2, timeout=1),
    ),
    (
        "without a reason",
        call(f"started retrying {SUCCESS}", attempts=2, timeout=1),
        call(f"started kill_worker retrying {SUCCESS}", tool="charge_in_process", attempts=2),
    ),
    (
        "without a reason",
        call(again(1, "kill_server@b"), tool="fetch"),
        call(again(1, "kill_server"), tool="fetch"),
    ),
    (
        "without a reason",
        call(f"started freeze retrying@b {SUCCESS}"),
        call(f"started freeze retrying {SUCCESS}"),
    ),
    (
        "without a reason",
        call("started acted restart_server retrying cancel cancelled"),
        call("started restart_server retrying cancel cancelled"),
    ),
    (
        "without a reason",
        call(again(4, "kill_server"), tool="fetch", attempts=2),
        call(again(3, "kill_server"), tool="fetch", attempts=2),
    ),
    (
        "without a reason",
        call(f"started retrying started busy retrying {SUCCESS}", attempts=3),
        call(f"started busy retrying started busy retrying {SUCCESS}", attempts=3),
    ),
    (
        "without a reason",
        call(again(1, ""), tool="fetch", attempts=2, timeout=2.1),
        call(again(1, ""), tool="fetch", attempts=2, timeout=2),
    ),
    (
        "is not idempotent",
        versions(call(again(1, "kill_server"), tool="upload"), False, True),
        versions(call(again(1, "kill_server"), tool="upload"), True, False),
    ),
    (
        "under 2 idempotency keys",
        call("started busy retrying", key="a", attempts=2).call(SUCCESS, key="b"),
        call("started busy retrying", key="a", attempts=2).call(SUCCESS, key="a"),
    ),
    (
        "has the idempotency key of acme:1",
        call(SUCCESS, key="a").call(SUCCESS, "2", key="a"),
        call(SUCCESS, key="a").call(SUCCESS, "2", key="b"),
    ),
)
def test_once(sign, planted, sound):
    check("once", sign, planted, sound)


def mislabel(planter):
    planter.events[-1] = replace(planter.events[-1], result=ToolResult.failure("no"))


@rules(
    ("illegal order: completed", call("acted returned completed"), call(SUCCESS)),
    ("illegal order: there are none", call(""), call(f"queued {SUCCESS}")),
    ("illegal order: started", call("started"), call("started progress declined failed")),
    ("started completed completed", call(f"{SUCCESS} completed"), call(SUCCESS)),
    ("started completed progress", call(f"{SUCCESS} progress"), call(SUCCESS)),
    ("started started completed", call(f"started {SUCCESS}"), call(SUCCESS)),
    ("queued lost", call("queued kill_server lost"), call("queued started kill_server lost")),
    ("approval_requested started", call(f"asked {SUCCESS}"), call(f"asked approved {SUCCESS}")),
    ("has the outcome failure in", call(SUCCESS).edit(mislabel), call(SUCCESS)),
    ("got no answer", call(SUCCESS).edit(lambda p: p.history.answers.clear()), call(SUCCESS)),
    ("never ended", task(SUCCESS), task(SUCCESS).end("succeeded", "succeeded")),
)
def test_answered(sign, planted, sound):
    check("answered", sign, planted, sound)


def withdrawn_review(other_task):
    run = task(other_task).task("asked cancelled:none", id="r/review", tool="transfer")
    return run.end("failed", "failed")


@rules(
    ("applied, and its tool reported nothing", call("started completed"), call(SUCCESS)),
    ("applied, and its tool reported acted", call("started acted completed"), call(SUCCESS)),
    ("effect none", call(f"{HUNG}:none", timeout=1), call(HUNG, timeout=1)),
    (
        "possible, and its tool reported acted, returned",
        call("started acted returned timed_out", timeout=1),
        call(LATE, timeout=1),
    ),
    (
        "possible, and its tool reported nothing",
        call("queued cancel cancelled"),
        call("queued cancel cancelled:none"),
    ),
    (
        "possible, and its tool reported acted, returned",
        call("started acted returned freeze@b timed_out", timeout=1),
        call("started acted returned freeze timed_out", timeout=1),
    ),
    (
        "possible, and its tool reported acted, returned",
        call("started acted restart_server returned lost"),
        call("started acted restart_server returned lost@b"),
    ),
    (
        "possible, and its tool reported acted, returned",
        call("started acted returned failed", tool="charge_in_process"),
        call("started acted returned cancel cancelled", tool="charge_in_process"),
    ),
    ("UNKNOWN", call("started kill_server@b lost"), call("started@b kill_server@b lost")),
    ("UNKNOWN", call("started freeze lost").set(lease=2), call("started freeze lost")),
    ("UNKNOWN", call("started stall lost").set(lease=None), call("started stall lost")),
    (
        "UNKNOWN",
        call("started kill_worker@b lost", tool="charge_in_process"),
        call("started@b kill_worker@b lost@b", tool="charge_in_process"),
    ),
    (
        "UNKNOWN",
        call("started acted kill_server lost", tool="fetch"),
        call("started acted kill_server lost", tool="upload"),
    ),
    (
        "UNKNOWN",
        call("started acted kill_server retrying lost", tool="fetch"),
        call("started acted kill_server retrying lost", tool="upload"),
    ),
    (
        "UNKNOWN",
        with_a_secret("started busy retrying kill_server lost", 2),
        with_a_secret("started restart_server retrying lost", 1),
    ),
    (
        "acme:2 ended as UNKNOWN",
        call("started lost").call("started lost", "2"),
        call("started").call("started kill_server lost", "2").call("lost"),
    ),
    ("UNKNOWN", call("kill_server started lost"), call("started acted returned freeze lost")),
    ("UNKNOWN", call("started lost kill_server"), call("started crash_postgres lost")),
    ("UNKNOWN", call("started fill_the_disk lost"), call("started restart_server lost")),
    (
        "UNKNOWN",
        call("started kill_worker lost"),
        call("started kill_worker lost", tool="charge_in_process"),
    ),
    (
        "UNKNOWN",
        call("started kill_server retrying " * 3 + "started lost", tool="fetch"),
        call("started kill_server retrying " * 3 + "started kill_server lost", tool="fetch"),
    ),
    ("CANCELLED", call(NEVER_RAN), call(NEVER_RAN).cancel(at=1)),
    ("CANCELLED", call(NEVER_RAN).cancel(at=3), call(NEVER_RAN).cancel(at=1)),
    (
        "CANCELLED",
        call("started acted returned restart_server@b cancelled:applied"),
        call("started acted returned restart_server cancelled:applied"),
    ),
    (
        "CANCELLED",
        call(NEVER_RAN, "2").call(DECLINED).batch("12", fail_fast=True),
        call("cancelled:none", "2")
        .call("denied:none")
        .batch("12", 0, True)
        .add(denials={"acme:1"}),
    ),
    (
        "CANCELLED",
        call("started acted returned kill_server cancelled:applied"),
        call("started acted restart_server returned cancelled:applied"),
    ),
    (
        "CANCELLED",
        call(DECLINED).call(NEVER_RAN, "2").batch("12"),
        call(DECLINED).call(NEVER_RAN, "2").batch("12", fail_fast=True),
    ),
    (
        "CANCELLED",
        call(NEVER_RAN).call(NEVER_RAN, "2").batch("12", fail_fast=True),
        call(NEVER_RAN).call(NEVER_RAN, "2").batch("12", 0, True).cancel(at=1),
    ),
    (
        "CANCELLED",
        call(DECLINED).call(NEVER_RAN, "2").batch("12", fail_fast=True, attached="2"),
        call(DECLINED).call(NEVER_RAN, "2").batch("12", fail_fast=True, attached="1"),
    ),
    (
        "CANCELLED",
        task(NEVER_RAN).end("cancelled"),
        task(NEVER_RAN).end("cancelled").cancel("r", at=1),
    ),
    (
        "acme:2 ended as CANCELLED",
        call(NEVER_RAN, "2").call(NEVER_RAN).batch("12", fail_fast=True).cancel(at=3),
        call(NEVER_RAN, "2").call(NEVER_RAN).batch("12", fail_fast=True).cancel(at=1),
    ),
    ("CANCELLED", withdrawn_review(SUCCESS), withdrawn_review(DECLINED)),
)
def test_honest(sign, planted, sound):
    check("honest", sign, planted, sound)


def test_stopped():
    check("stopped", "left running", call(SUCCESS).add(survivors=[7]), call(SUCCESS))


def elsewhere(story, charges):
    return call(story, tool="charge_by_http").add(charges={"acme:1": charges})


def test_a_tool_that_reports_nothing_is_judged_by_its_charges():
    sound = elsewhere("started completed", 1)
    check("once", "charged 2 times", elsewhere("started completed", 2), sound)
    check("honest", "reported 0 charges", elsewhere("started completed", 0), sound)
    check("honest", "reported 1 charges", elsewhere("started unavailable", 1), sound)


@pytest.mark.parametrize("fault", FaultKind)
@pytest.mark.parametrize("tool", ["pay", "charge_by_http"])
def test_no_fault_excuses_a_double_charge_or_a_success_without_one(fault, tool):
    def charged(times):
        return call(f"started {fault} completed", tool=tool).add(charges={"acme:1": times})

    check("once", "charged 2 times", charged(2), charged(1))
    check("once", "charged 5 times", charged(5), charged(1))
    check("honest", "applied, and its tool reported 0 charges", charged(0), charged(1))

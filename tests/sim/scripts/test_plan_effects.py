"""A run goes by what its tools did, and repeats none that may have acted unless it is told to."""

import pytest

from tests.sim import on_both_stores
from tests.sim.scripts.stage import Stage, does, rule
from tests.support.calls import refusal
from tests.support.plans import chain, states, task
from toolkernel import TaskState
from toolkernel_server.plans import resuming

REFUND = "r/charge/undo"


def refund_after_a_failure(*script):
    """`charge` succeeds, and `ship` fails the first time alone."""
    refund = {"tool_name": "act_in_time", "input": does(*script)}
    ship = task("ship", "act", does("fail", "ok"))
    return chain(task("charge", "act", compensation=refund), ship)


def is_one_key(keys, *, times):
    return keys == keys[:1] * times != []


async def resume(stage, **options):
    return await stage.client.plans.resume("r", **options)


async def resolve(stage, run, id, effect):
    [call] = [each.call for each in run.tasks if each.task_id == id]
    await stage.client.resolve(call.id, effect, session_id="s", turn=call.turn)


@on_both_stores
async def test_a_compensation_that_returns_after_its_timeout_counts(sim):
    stage = await Stage.open(sim)
    run = await stage.run_plan(refund_after_a_failure("late"))
    assert states(run)["charge"] == "compensated"
    assert "may not have been undone" not in run.error

    assert (await resume(stage)).state == "succeeded"
    assert (stage.started.count("r/charge"), stage.started.count(REFUND)) == (2, 1)


@on_both_stores
async def test_a_compensation_that_returns_as_a_drain_stops_it_counts(sim):
    stage, plan = await Stage.open(sim), refund_after_a_failure("late")
    await stage.run_plan(plan, wait=False)
    await stage.next("tool_progress", REFUND)
    await stage.restart("drain")

    assert states(await stage.run_plan(plan))["charge"] == "compensated"


@on_both_stores
async def test_a_compensation_that_never_reports_is_lost_and_keeps_its_key(sim):
    stage = await Stage.open(sim)
    assert states(await stage.run_plan(refund_after_a_failure("hang", "ok")))["charge"] == "lost"
    with refusal("FAILED_PRECONDITION", "retry_lost"):
        await resume(stage)

    assert states(await resume(stage, retry_lost=True))["charge"] == "compensated"
    assert is_one_key(stage.keys(REFUND), times=2)


@on_both_stores
async def test_a_lost_compensation_stays_lost_if_its_repeat_never_runs(sim):
    stage = await Stage.open(sim, rules=[rule("context.turn == -2", "deny")])
    await stage.run_plan(refund_after_a_failure("die", "ok"))

    assert states(await resume(stage, retry_lost=True))["charge"] == "lost"
    assert states(await resume(stage, retry_lost=True))["charge"] == "compensated"
    assert is_one_key(stage.keys(REFUND), times=2)


@on_both_stores
async def test_a_compensation_that_reports_a_failure_has_failed(sim):
    stage = await Stage.open(sim)
    run = await stage.run_plan(refund_after_a_failure("fail"))

    assert states(run)["charge"] == "compensation_failed"
    assert (await resume(stage)).state == "succeeded"
    assert stage.started.count("r/charge") == 1


@on_both_stores
@pytest.mark.parametrize("ending", ["timeout", "lost", "cancel"])
async def test_a_task_that_never_reported_needs_retry_lost_and_keeps_its_key(sim, ending):
    stage = await Stage.open(sim)
    plan = chain(task("a", "act_in_time", does("die" if ending == "lost" else "hang", "ok")))
    if ending == "cancel":
        await stage.run_plan(plan, wait=False)
        await stage.next("tool_progress")
        await stage.client.plans.cancel("r")
    await stage.run_plan(plan)
    with refusal("FAILED_PRECONDITION", "'a' may have taken effect.*retry_lost"):
        await resume(stage)

    assert (await resume(stage, retry_lost=True)).state == "succeeded"
    assert is_one_key(stage.keys("r/a"), times=2)


@on_both_stores
async def test_a_key_is_kept_until_the_tool_reports(sim):
    stage = await Stage.open(sim)
    await stage.run_plan(chain(task("a", "act_idempotently", does("hang", "hang", "fail", "ok"))))

    assert [(await resume(stage)).state for _ in range(3)] == ["failed", "failed", "succeeded"]
    keys = stage.keys("r/a")
    assert [key == keys[0] for key in keys] == [True, True, True, False]


@on_both_stores
@pytest.mark.parametrize(("step", "refunds"), [("late", 1), ("hang", 2)])
async def test_a_resume_corrects_what_format_1_called_a_failed_compensation(
    sim, monkeypatch, step, refunds
):
    async def by_outcome(*_):
        return TaskState.COMPENSATION_FAILED

    stage = await Stage.open(sim)
    with monkeypatch.context() as patch:
        patch.setattr(resuming, "compensation_state", by_outcome)
        run = await stage.run_plan(refund_after_a_failure(step, "ok"))
    assert states(run)["charge"] == "compensation_failed"
    await stage.replica.drain()
    sim.store.sql.execute("UPDATE runs SET state = NULL, plan_id = NULL")
    await stage.replica.start()

    corrected = "lost" if step == "hang" else "compensated"
    assert states(await stage.client.plans.get("r"))["charge"] == corrected
    if step == "hang":
        with refusal("FAILED_PRECONDITION", "retry_lost"):
            await resume(stage)
        await resume(stage, retry_lost=True)
    assert (await resume(stage)).state == "succeeded"
    assert stage.started.count("r/charge") == 2
    assert is_one_key(stage.keys(REFUND), times=refunds)


@on_both_stores
async def test_a_task_that_is_resolved_as_not_applied_runs_again_under_its_key(sim):
    stage = await Stage.open(sim)
    run = await stage.run_plan(chain(task("pay", "act", does("die", "ok"))))
    await resolve(stage, run, "pay", "none")

    assert (await resume(stage)).state == "succeeded"
    assert is_one_key(stage.keys("r/pay"), times=2)


@on_both_stores
async def test_a_resolved_task_is_compensated_and_then_runs_anew(sim):
    stage = await Stage.open(sim)
    pay = task("pay", "act", does("die", "ok"), compensation={"tool_name": "act"})
    run = await stage.run_plan(chain(pay, task("ship", "act", does("fail", "ok"))))
    await resolve(stage, run, "pay", "applied")

    assert states(await resume(stage))["pay"] == "compensated"
    assert (await resume(stage)).state == "succeeded"
    assert stage.started == ["r/pay", "r/ship", "r/pay/undo", "r/pay", "r/ship"]
    assert len(set(stage.keys("r/pay"))) == 2


@on_both_stores
@pytest.mark.parametrize(("effect", "refunds"), [("applied", 1), ("none", 2)])
async def test_a_lost_compensation_is_resolved(sim, effect, refunds):
    stage = await Stage.open(sim)
    await resolve(
        stage, await stage.run_plan(refund_after_a_failure("die", "ok")), "charge", effect
    )
    for _ in range(refunds):  # A resume that has a compensation to repeat does only that.
        run = await resume(stage)

    assert (run.state, stage.started.count(REFUND)) == ("succeeded", refunds)
    assert stage.started.count("r/charge") == 2

"""A run goes by what its tools did, and repeats none that may have acted unless it is told to."""

import pytest

from tests.sim import on_both_stores
from tests.sim.scripts.stage import Stage, does, rule
from tests.support.calls import refusal
from tests.support.plans import chain, states, task
from toolkernel import TaskState
from toolkernel_server.plans import entries, resuming

REFUND = "r/charge/undo"


def refund_after_a_failure(*script):
    """`charge` succeeds, and `ship` fails the first time alone."""
    refund = {"tool_name": "act_in_time", "input": does(*script)}
    ship = task("ship", "act", does("fail", "ok"))
    return chain(task("charge", "act", compensation=refund), ship)


def reserve_then_charge(*script, tool_name="act_in_time", refund=("ok",)):
    """Both have a compensation, unless `refund` is None."""
    charge = task("charge", tool_name, does(*script))
    if refund:
        charge["compensation"] = {"tool_name": "act_in_time", "input": does(*refund)}
    return chain(task("reserve", "act", compensation={"tool_name": "act"}), charge)


def undone(stage):
    return [id.split("/")[1] for id in stage.started if id.endswith("/undo")]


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
@pytest.mark.parametrize("step", ["hang", "raise"])
async def test_a_compensation_that_never_reports_is_lost_and_keeps_its_key(sim, step):
    stage = await Stage.open(sim)
    assert states(await stage.run_plan(refund_after_a_failure(step, "ok")))["charge"] == "lost"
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
@pytest.mark.parametrize("ending", ["hang", "die", "raise", "cancel"])
async def test_a_task_that_never_reported_needs_retry_lost_and_keeps_its_key(sim, ending):
    stage = await Stage.open(sim)
    plan = chain(task("a", "act_in_time", does("hang" if ending == "cancel" else ending, "ok")))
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
@pytest.mark.parametrize("first", ["hang", "die", "raise"])
async def test_an_idempotent_task_resumes_freely_under_its_key_until_it_succeeds(sim, first):
    stage = await Stage.open(sim)
    await stage.run_plan(chain(task("a", "act_idempotently", does(first, "hang", "fail", "ok"))))

    assert [(await resume(stage)).state for _ in range(3)] == ["failed", "failed", "succeeded"]
    assert is_one_key(stage.keys("r/a"), times=4)


@on_both_stores
async def test_an_idempotent_compensation_resumes_freely_under_its_key(sim):
    stage, plan = await Stage.open(sim), refund_after_a_failure("raise", "ok")
    plan["tasks"][0]["compensation"]["tool_name"] = "act_idempotently"
    await stage.run_plan(plan)

    assert states(await resume(stage))["charge"] == "compensated"
    assert is_one_key(stage.keys(REFUND), times=2)


@on_both_stores
@pytest.mark.parametrize("step", ["die", "raise"])
async def test_a_task_in_doubt_does_not_become_idempotent_afterwards(sim, step):
    stage = await Stage.open(sim)
    await stage.run_plan(chain(task("a", "act", does(step, "ok"))))
    await stage.restart(tools={"act": {"idempotent": True}})

    with refusal("FAILED_PRECONDITION", "retry_lost"):
        await resume(stage)


@on_both_stores
@pytest.mark.parametrize("second", ["busy", "fail"])
async def test_a_later_failure_does_not_settle_an_earlier_call(sim, second):
    stage = await Stage.open(sim)
    await stage.run_plan(reserve_then_charge("hang", second, "ok"))
    await resume(stage, retry_lost=True)
    with refusal("FAILED_PRECONDITION", "'r/charge' of session 's' in turn -1.*retry_lost"):
        await resume(stage)

    assert (await resume(stage, retry_lost=True)).state == "succeeded"
    assert is_one_key(stage.keys("r/charge"), times=3)
    assert undone(stage) == []


@on_both_stores
@pytest.mark.parametrize(("effect", "keys"), [("none", [1, 1, 0]), ("applied", [1, 1])])
@pytest.mark.parametrize("second", ["busy", "fail"])
async def test_a_resolution_settles_an_earlier_call(sim, second, effect, keys):
    stage = await Stage.open(sim)
    first = await stage.run_plan(reserve_then_charge("hang", second, "ok"))
    await resume(stage, retry_lost=True)
    await resolve(stage, first, "charge", effect)

    assert (await resume(stage)).state == "succeeded"
    assert [key == stage.keys("r/charge")[0] for key in stage.keys("r/charge")] == keys


@on_both_stores
async def test_a_key_whose_effect_was_undone_is_not_used_again(sim):
    stage, plan = await Stage.open(sim), refund_after_a_failure("ok")
    plan["tasks"][0]["input"] = does("die", "die", "ok")
    first = await stage.run_plan(plan)
    await resume(stage, retry_lost=True)
    await resolve(stage, first, "charge", "applied")
    assert states(await resume(stage))["charge"] == "compensated"

    assert (await resume(stage)).state == "succeeded"
    assert stage.keys("r/charge")[2] not in stage.keys("r/charge")[:2]


@on_both_stores
async def test_a_later_failure_does_not_settle_an_earlier_compensation(sim):
    stage = await Stage.open(sim)
    first = await stage.run_plan(refund_after_a_failure("hang", "busy"))
    assert states(await resume(stage, retry_lost=True))["charge"] == "lost"
    await resolve(stage, first, "charge", "applied")

    assert (await resume(stage)).state == "succeeded"
    assert (stage.started.count("r/charge"), stage.started.count(REFUND)) == (2, 2)


@on_both_stores
@pytest.mark.parametrize("step", ["late", "ok"])
async def test_a_task_that_acted_and_then_failed_is_compensated(sim, step):
    """One returns after its timeout, and the other's output is withheld."""
    withhold = rule('"secret" in input', "deny", phase="post")
    stage, plan = await Stage.open(sim, rules=[withhold]), reserve_then_charge(step)
    plan["tasks"][1]["input"] |= {"secret": 1} if step == "ok" else {}
    run = await stage.run_plan(plan)

    assert (run.state, undone(stage)) == ("failed", ["charge", "reserve"])
    assert states(run)["charge"] == "compensated"
    await resume(stage)
    assert len(set(stage.keys("r/charge"))) == 2


@on_both_stores
@pytest.mark.parametrize("refund", [["fail"], ["hang", "ok"]])
async def test_a_failed_compensation_does_not_make_a_failed_task_a_success(sim, refund):
    stage = await Stage.open(sim)
    await stage.run_plan(reserve_then_charge("late", refund=refund))
    with refusal("FAILED_PRECONDITION", "retry_lost"):
        await resume(stage)

    assert [(await resume(stage, retry_lost=True)).state for _ in range(2)] == ["failed"] * 2
    assert stage.started.count("r/charge") > 1


@on_both_stores
@pytest.mark.parametrize("step", ["late", "hang", "raise"])
async def test_a_failure_that_an_edge_handles_is_left_to_that_edge(sim, step):
    stage, plan = await Stage.open(sim), reserve_then_charge(step)
    plan["tasks"].append(task("mend", "act", does("fail")))
    plan["edges"].append({"from": "charge", "to": "mend", "on_error": True})

    assert states(await stage.run_plan(plan))["mend"] == "failed"
    assert undone(stage) == ["reserve"]


@on_both_stores
@pytest.mark.parametrize("step", ["hang", "raise", "die"])
@pytest.mark.parametrize("tool_name", ["act_in_time", "act_idempotently"])
@pytest.mark.parametrize("refund", [["ok"], None])
async def test_a_task_in_doubt_stops_the_rollback_until_it_is_settled(sim, step, tool_name, refund):
    stage = await Stage.open(sim)
    plan = reserve_then_charge(step, "fail", tool_name=tool_name, refund=refund)
    run = await stage.run_plan(plan)
    assert (run.state, undone(stage)) == ("failed", [])
    assert "'charge' may have taken effect, so the rollback has stopped" in run.error

    await resolve(stage, run, "charge", "none")
    assert "rollback" not in (await resume(stage)).error
    assert undone(stage) == ["reserve"]


@on_both_stores
@pytest.mark.parametrize(
    ("refund", "state", "rolled_back"), [(["ok"], "failed", []), (None, "cancelled", ["reserve"])]
)
async def test_a_task_that_a_cancel_killed_stops_the_rollback_if_it_may_need_undoing(
    sim, refund, state, rolled_back
):
    stage, plan = await Stage.open(sim), reserve_then_charge("hang", refund=refund)
    await stage.run_plan(plan, wait=False)
    await stage.next("tool_progress", "r/charge")
    await stage.client.plans.cancel("r")

    assert ((await stage.run_plan(plan)).state, undone(stage)) == (state, rolled_back)


@on_both_stores
@pytest.mark.parametrize("step", ["late", "hang"])
async def test_a_ledger_of_an_earlier_release_keeps_its_meaning(sim, monkeypatch, step):
    """Such a ledger says neither that a task is to be undone, nor that it is in doubt."""
    stage = await Stage.open(sim)
    with monkeypatch.context() as patch:
        patch.setattr(entries, "mark_for_rollback", lambda *_, **__: None)
        then = await stage.run_plan(reserve_then_charge(step))
    await stage.restart()

    assert states(then) == {"reserve": "compensated", "charge": "failed"}
    assert await stage.client.plans.get("r") == then
    with refusal("FAILED_PRECONDITION", "retry_lost"):
        await resume(stage)


@on_both_stores
@pytest.mark.parametrize("step", ["hang", "raise", "die", "late"])
async def test_a_task_that_only_reads_is_never_in_doubt(sim, step):
    stage = await Stage.open(sim, tools={"act_in_time": {"read_only": True}})
    run = await stage.run_plan(reserve_then_charge(step, "ok", refund=None))

    assert states(run) == {"reserve": "compensated", "charge": "failed"}
    assert (await resume(stage)).state == "succeeded"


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

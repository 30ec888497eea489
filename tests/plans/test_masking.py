"""A redacted value stays masked wherever a plan carries it."""

import pytest

from tests.support.calls import Session
from tests.support.plans import chain, run_in, task
from tests.support.servers import Server, rule, table
from toolkernel import LedgerEntryType, RunState


@pytest.fixture(scope="module")
def server_with_secrets(tmp_path_factory):
    config = table("[tools.echo]", redact=["/input/secret", "/output/secret"])
    server = Server(tmp_path_factory.mktemp("masking"), config)
    yield server.start()
    server.close()


@pytest.fixture
def secretive(server_with_secrets, tmp_path):
    """A session in which `echo` has its argument `secret` redacted, coming in and going out."""
    return Session(server_with_secrets.client(), tmp_path.name)


def inputs_in_the_ledger(session):
    ledger = session.client.plans.ledger(session.id)
    return [each.details["input"] for each in ledger if each.type is LedgerEntryType.TASK_START]


def shown(session):
    plans = session.client.plans
    return repr([plans.get(session.id), *plans.ledger(session.id), session.events()])


@pytest.mark.slow
def test_a_redacted_input_that_comes_back_in_an_output_is_masked_down_the_chain(start_server):
    server = start_server(rule('tool == "charge"', "approve"))
    session = Session(server.client(), "s")
    plan = chain(
        task("a", "log_in", {"password": 'planted-"qzjx"'}),
        task("b", input_from={"all": "outputs.a", "plain": "'visible'"}),
        task("c", "charge", input_from={"name": "outputs.b.all.said + '!'"}),
        task("d", "fail", input_from={"message": "outputs.c"}),
    )
    run_in(session, plan, through_approvals=False)
    server.crash_and_restart()
    session.decide("s/c", "approve", turn=-1)
    run = run_in(session, plan)
    assert run.tasks[3].error == "hello [redacted]!"
    assert "visible" in run.tasks[1].output_json
    assert session.get("s/c", turn=-1).result.output == 'hello planted-"qzjx"!'
    assert ("qzjx" in shown(session), "xjzq" in shown(session)) == (False, False)


def test_a_value_too_short_to_look_for_is_masked_in_the_argument_that_it_fills(session):
    plan = chain(
        task("a", "log_in", {"password": "q7z"}),
        task("b", "text", {"size": 2}, input_from={"character": "outputs.a.token"}),
    )
    assert run_in(session, plan).state is RunState.SUCCEEDED
    assert "z7q" not in shown(session)


@pytest.mark.parametrize(
    "input",
    [{"password": "secret", "cards": '[{"number": "qzjx-4111"}]'}, {"passwd": "qzjx-4111"}],
    ids=["repaired", "invalid"],
)
def test_an_input_that_the_schema_does_not_take_as_it_is_is_masked_whole(session, input):
    run_in(session, chain(task("a", "log_in", input)))
    assert inputs_in_the_ledger(session) == ["[redacted]"]
    assert "qzjx" not in shown(session)


def test_an_input_that_the_schema_takes_as_it_is_is_masked_only_where_it_is_redacted(session):
    run_in(session, chain(task("a", "log_in", {"password": "qzjx-4111", "how": "well"})))
    assert inputs_in_the_ledger(session) == [{"password": "[redacted]", "how": "well"}]


@pytest.mark.parametrize(
    ("secret", "expression", "passed_on"),
    [
        ({"qzjx-4111": "savings"}, "outputs.a.secret.map(key, key)", ["qzjx-4111"]),
        ({"qzj": "savings"}, "outputs.a.secret.map(key, key + 'x')", ["qzjx"]),
        ("qzj", "outputs.a.secret", "qzj"),
        ("qzj", "'pin-' + outputs.a.secret", "pin-qzj"),
        ([f"qzjx-{n:04}" for n in range(1200)], "outputs.a.secret[1199] + '!'", "qzjx-1199!"),
    ],
    ids=["key", "short key", "short", "short and joined", "past the cap"],
)
def test_a_value_that_is_hard_to_look_for_is_masked_down_the_chain(
    secretive, secret, expression, passed_on
):
    plan = chain(
        task("a", input={"secret": secret}),
        task("b", input_from={"value": expression}),
        task("c", input_from={"again": "outputs.b.value"}),
    )
    assert run_in(secretive, plan).state is RunState.SUCCEEDED
    assert secretive.get(f"{secretive.id}/c", turn=-1).result.output == {"again": passed_on}
    assert "qzj" not in shown(secretive)


def test_more_values_than_can_be_sought_are_masked_when_they_come_from_several_tasks(secretive):
    plan = chain(
        *(task(id, input={"secret": [f"qzjx-{id}{n:03}" for n in range(600)]}) for id in "ab"),
        task("c", input_from={"all": "outputs.a.secret + outputs.b.secret"}),
    )
    assert run_in(secretive, plan).state is RunState.SUCCEEDED
    assert "qzjx" not in shown(secretive)


@pytest.mark.parametrize("flag", [True, False])
def test_a_redacted_boolean_is_masked_in_the_next_task(secretive, flag):
    plan = chain(
        task("a", input={"secret": flag, "open": True}),
        task("b", input_from={"flag": "outputs.a.secret", "open": "outputs.a.open"}),
    )
    run = run_in(secretive, plan)
    assert inputs_in_the_ledger(secretive)[1] == {"flag": "[redacted]", "open": True}
    assert run.tasks[1].output_json == '"[redacted]"'


def test_a_task_that_reads_only_the_open_part_of_an_output_is_not_masked(secretive):
    plan = chain(
        task("a", input={"secret": [True, "qzj"], "open": "visible"}),
        task("b", input_from={"value": "outputs.a.open"}),
    )
    assert run_in(secretive, plan).tasks[1].output_json == '{"value":"visible"}'


@pytest.mark.parametrize(
    "last",
    [
        task("b", "fail", input_from={"message": "'bad pin ' + outputs.a.secret"}),
        task("b", "log_in", input_from={"password": "outputs.a.secret"}),
        task("b", input_from={"value": "{'other': 1}[outputs.a.secret]"}),
    ],
    ids=["a tool's error", "a tool's progress", "an expression's error"],
)
def test_a_short_value_is_masked_in_what_is_said_about_the_next_task(secretive, last):
    run = run_in(secretive, chain(task("a", input={"secret": "qzj"}), last))
    assert run.error or run.tasks[1].narrative
    assert "qzj" not in shown(secretive)

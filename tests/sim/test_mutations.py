"""The seeded runs find each of these faults, when the kernel's guard against it is taken out."""

from unittest.mock import patch

import pytest
from msgspec.structs import replace

from tests.sim.seeds import SEEDS_IN_MAKE_TEST, has_orders, run_seed
from toolkernel_server.calls import after_question, repeats
from toolkernel_server.calls.facts import Facts
from toolkernel_server.calls.residence import Residence
from toolkernel_server.kernel import repeating
from toolkernel_server.kernel.presence import Presence
from toolkernel_server.kernel.reservation import Reservation
from toolkernel_server.kernel.switches import Switches
from toolkernel_server.store.sql import changes


def _drop_condition(monkeypatch, condition):
    assert condition in changes._FIND_CONFLICTS
    monkeypatch.setattr(changes, "_FIND_CONFLICTS", changes._FIND_CONFLICTS.replace(condition, "0"))


def a_new_call_meets_its_switch_only_before_its_policy(monkeypatch):
    try_to_record = Reservation._try_to_record

    def blindly(reservation, *arguments):
        with patch.object(Switches, "denial", return_value=None):
            return try_to_record(reservation, *arguments)

    monkeypatch.setattr(Reservation, "_try_to_record", blindly)
    _drop_condition(monkeypatch, "everywhere.disabled = 1")
    _drop_condition(monkeypatch, "here.disabled = 1")


def a_sessions_cancel_misses_the_calls_that_are_not_recorded_yet(monkeypatch):
    _drop_condition(monkeypatch, "of_session.at > arrived_at")


def an_expired_lease_counts_as_proof_of_death(monkeypatch):
    settled_at = after_question._settled_at

    def as_if_dead(phase, facts):
        is_of_ours = phase.lost.settings.residence is Residence.ATTEMPT
        is_taken_over = facts.inherited_at and is_of_ours
        return settled_at(replace(phase, is_dead=True) if is_taken_over else phase, facts)

    monkeypatch.setattr(after_question, "_settled_at", as_if_dead)


def an_attempt_is_judged_by_the_present_settings(monkeypatch):
    monkeypatch.setattr(Facts, "is_idempotent", lambda facts, attempt: facts.tool.idempotent)


def a_call_in_doubt_holds_no_repeat(monkeypatch):
    monkeypatch.setattr(repeats, "_is_held", lambda *_: False)


def a_lost_caller_leaves_no_mark(monkeypatch):
    monkeypatch.setattr(Presence, "lose", lambda *_: None)


def a_repeat_does_not_wait_for_a_replica_that_may_have_died(monkeypatch):
    statement = changes._statement
    monkeypatch.setattr(changes, "_statement", lambda template, _: statement(template, False))


def a_business_key_that_is_taken_stops_no_call(monkeypatch):
    monkeypatch.setattr(repeats, "_by_the_claim", lambda *_: repeats.RUN)


def a_lost_callers_result_answers_every_repeat(monkeypatch):
    monkeypatch.setattr(repeating, "settle", lambda *_: None)


SIGNS = {
    a_new_call_meets_its_switch_only_before_its_policy: "started after DisableTool had returned",
    a_sessions_cancel_misses_the_calls_that_are_not_recorded_yet: "tool_completed after its cancel",
    an_expired_lease_counts_as_proof_of_death: "was charged 2 times",
    an_attempt_is_judged_by_the_present_settings: "is not idempotent, and ran again",
}
SIGNS_IN_ORDERS = {
    a_call_in_doubt_holds_no_repeat: "both acted for one intent",
    a_lost_caller_leaves_no_mark: "both acted for one intent",
    a_repeat_does_not_wait_for_a_replica_that_may_have_died: "both acted for one intent",
    a_business_key_that_is_taken_stops_no_call: "all acted for one business key",
    a_lost_callers_result_answers_every_repeat: "was ordered 2 times",
}
# The search tries these first, to save time. If one no longer finds its fault, it goes on.
LIKELY_SEEDS = {
    a_new_call_meets_its_switch_only_before_its_policy: 69,
    an_expired_lease_counts_as_proof_of_death: 117,
    an_attempt_is_judged_by_the_present_settings: 309,
    a_lost_callers_result_answers_every_repeat: 149,
}


@pytest.mark.slow
@pytest.mark.parametrize("mutate", SIGNS | SIGNS_IN_ORDERS)
def test_the_seeds_find(mutate, monkeypatch):
    mutate(monkeypatch)
    sign, is_in_orders = (SIGNS | SIGNS_IN_ORDERS)[mutate], mutate in SIGNS_IN_ORDERS
    seeds = [seed for seed in range(SEEDS_IN_MAKE_TEST) if has_orders(seed) == is_in_orders]
    seeds.sort(key=lambda seed: seed != LIKELY_SEEDS.get(mutate))
    found = next((o for o in map(run_seed, seeds) if sign in "".join(o.violations)), None)

    assert found, "no seed has found the fault"
    assert f"--first {found.seed} --count 1" in str(found)
    assert "commits tool_started" in str(found)
    monkeypatch.undo()
    assert run_seed(found.seed).violations == []

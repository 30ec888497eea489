"""Each rule of soak/checkers/isolation.py rejects a planted history, and passes a sound one."""

from soak.history import Outage, Probe
from tests.support.histories import (
    DECLINED,
    HUNG,
    SUCCESS,
    call,
    check,
    rules,
    task,
)


def probed(story, took, machine_delay=0):
    return call(story).add(probes=[Probe(0, took, machine_delay, "a")])


def switched_off(tool, began, ended):
    outage = Outage("acme", tool, began, began, ended, ended)
    return call("queued denied:none").add(outages=[outage])


def without_secrets(fault, secrets_timeout):
    planter = call(f"queued {fault} unavailable:none", tool="log_in")
    return planter.set(secrets_timeout=secrets_timeout)


@rules(
    ("exited", call(SUCCESS).add(exits=["the server a exited unasked"]), call(SUCCESS)),
    ("met an error", call(SUCCESS).add(errors=["a request met an error"]), call(SUCCESS)),
    (
        "denied for no reason",
        call("denied"),
        call("asked refused denied").add(denials={"acme:1"}),
    ),
    ("execution_error for no reason", call("started acted failed"), call(DECLINED)),
    ("unhandled_error for no", call("started acted crashed"), call("started acted raised crashed")),
    ("timeout for no reason", call(HUNG), call(HUNG, timeout=1)),
    (
        "unavailable for no reason",
        call("started kill_worker unavailable"),
        call("started kill_worker unavailable", tool="charge_in_process"),
    ),
    (
        "none of its tasks did",
        task(SUCCESS).end("succeeded", "failed"),
        task(DECLINED).end("failed", "failed"),
    ),
    (
        "unavailable for no reason",
        call("started kill_worker@b unavailable", tool="charge_in_process"),
        call("started@b kill_worker@b unavailable@b", tool="charge_in_process"),
    ),
    ("execution_error for no", call("started acted kill_server failed"), call(DECLINED)),
    ("execution_error for no", call("started acted reload failed"), call(DECLINED)),
    ("timeout for no reason", call("started freeze timed_out", timeout=3), call(HUNG, timeout=2)),
    (
        "none of its tasks did",
        task("started acted freeze returned completed").end("succeeded", "failed"),
        task(DECLINED).end("failed", "failed"),
    ),
    ("denied for no reason", switched_off("fetch", 0, 5), switched_off("charge", 0, 5)),
    ("denied for no reason", switched_off("charge", 3, 5), switched_off("charge", 1.5, 5)),
    ("denied for no reason", switched_off("charge", 0, 0.5), switched_off("charge", 0, 1.5)),
    ("for no reason", without_secrets("kill_server", 5), without_secrets("kill_server", 1)),
    (
        "for no reason",
        without_secrets("kill_server", 5).set(skew=3),
        without_secrets("kill_server", 5).set(skew=4),
    ),
    ("for no reason", without_secrets("kill_server@b", 1), without_secrets("kill_server", 1)),
)
def test_isolated(sign, planted, sound):
    check("isolated", sign, planted, sound)


@rules(
    ("took 2.00 s", probed(f"kill_server@b {SUCCESS}", 2), probed(f"kill_server {SUCCESS}", 2)),
    ("took 2.00 s", probed(f"reload@b {SUCCESS}", 2), probed(f"freeze@b {SUCCESS}", 2)),
    ("took 1.10 s", probed(SUCCESS, 1.1), probed(SUCCESS, 0.9)),
    ("took 3.00 s", probed(SUCCESS, 3, machine_delay=1.5), probed(SUCCESS, 3, machine_delay=2.5)),
    ("took 2.00 s", probed(f"{SUCCESS} freeze", 2), probed(f"freeze {SUCCESS}", 2)),
    ("took 2.00 s", probed(f"kill_worker {SUCCESS}", 2), probed(f"fill_the_disk {SUCCESS}", 2)),
)
def test_prompt(sign, planted, sound):
    check("prompt", sign, planted, sound)

"""Each rule of soak/checkers/isolation.py rejects a planted history, and passes a sound one."""

from soak.history import Probe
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
    return call(story).add(probes=[Probe(0, took, machine_delay)])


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
    ("took 1.10 s", probed(SUCCESS, 1.1), probed(SUCCESS, 0.9)),
    ("took 3.00 s", probed(SUCCESS, 3, machine_delay=1.5), probed(SUCCESS, 3, machine_delay=2.5)),
    ("took 2.00 s", probed(f"{SUCCESS} freeze", 2), probed(f"freeze {SUCCESS}", 2)),
    ("took 2.00 s", probed(f"kill_worker {SUCCESS}", 2), probed(f"fill_the_disk {SUCCESS}", 2)),
)
def test_isolated(sign, planted, sound):
    check("isolated", sign, planted, sound)

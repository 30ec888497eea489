"""`show` and the console say why a call waits after a restart has lost its secrets."""

import os
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.browser import Browser
from tests.support.calls import Session, eventually
from tests.support.servers import rule, token

SECRETS = {"key": "hush"}
CONFIG = token("admin", roles=["execute", "watch", "approve"]) + rule('tool == "echo"', "approve")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("has_started", "ending"), [(False, "fails without having run"), (True, "ends as unknown")]
)
def test_they_say_until_when_it_waits_and_what_to_do(start_server, ledger, has_started, ending):
    server = start_server(CONFIG, http=True)
    session = Session(server.client(token="admin"), "s")
    call = ("fetch", ledger.held) if has_started else ("echo", {})

    def told():
        page = Browser(server, "admin", "Ann").read("call", id="c", session="s")
        return server.cli("show", "c", env={**os.environ, "TOOLKERNEL_TOKEN": "admin"}).stdout, page

    session.submit(*call, id="c", secrets=SECRETS, wait=False)
    session.next("tool_started" if has_started else "approval_requested")
    assert not any("secrets" in text for text in told())

    before = datetime.now(UTC)
    server.crash_and_restart()
    if not has_started:
        session.decide("c", "approve")
    eventually(lambda: session.get().call.secrets_deadline)
    deadline = session.get().call.secrets_deadline
    assert before <= deadline - timedelta(seconds=900) <= datetime.now(UTC)
    assert [each.secrets_deadline for each in session.client.list_calls().calls] == [deadline]
    story, page = told()
    assert f"{deadline.astimezone():%Y-%m-%d %H:%M:%S}; then it {ending}" in story
    assert f"before {deadline:%Y-%m-%d %H:%M:%S} UTC. Otherwise it {ending}." in page
    for text in (story, page):
        assert "its secrets, which are never stored and were lost with its server" in text
        assert "send the same call again, with its secrets" in text.lower()

    ledger.release()
    assert session.execute(*call, id="c", secrets=SECRETS).is_success
    assert not any("secrets" in text for text in told())

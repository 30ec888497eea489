"""What a webhook gets of events that were pruned or erased while they waited."""

import asyncio

import pytest

from tests.operations.inbox import SECRET
from tests.sim import on_both_stores
from tests.sim.scripts.stage import Stage
from toolkernel_server.webhooks.posting import Endpoint, Failure

WEBHOOKS = [
    {"url": "http://127.0.0.1:1", "secret": SECRET, "scope": "acme", "kinds": ["completed"]}
]
PRIVATE = {"text": "private"}


class Inbox:
    """It takes the place of the HTTP request."""

    def __init__(self):
        self.is_down, self.delay, self.tries, self._taken = False, 0, 0, asyncio.Queue()

    async def post(self, event):
        self.tries += 1
        if self.is_down:
            return Failure("it answered 503")
        await asyncio.sleep(self.delay)
        return self._taken.put_nowait(event)

    async def take(self):
        return await self._taken.get()


@pytest.fixture
def inbox(monkeypatch):
    monkeypatch.setattr(Endpoint, "post", (inbox := Inbox()).post)
    return inbox


@on_both_stores
async def test_an_event_that_waited_is_posted_as_erased(sim, inbox):
    stage, inbox.is_down = await Stage.open(sim, webhooks=WEBHOOKS), True
    await stage.execute("act", PRIVATE)
    await asyncio.sleep(5)
    assert inbox.tries
    await stage.client.delete_session("s")
    inbox.is_down = False

    assert "private" not in repr(await inbox.take())


@on_both_stores
async def test_a_backlog_is_not_posted_as_it_stood_before_an_erasure(sim, inbox):
    stage, inbox.is_down = await Stage.open(sim, webhooks=WEBHOOKS), True
    await stage.client.execute_batch([stage.call("act", PRIVATE, id) for id in "abcde"])
    inbox.is_down, inbox.delay, failed = False, 1, inbox.tries
    while inbox.tries == failed:  # The events are then read as one page.
        await asyncio.sleep(0.1)
    await stage.client.delete_session("s")

    assert ["private" in repr(await inbox.take()) for _ in range(5)] == [True, *[False] * 4]


@on_both_stores
async def test_events_that_were_pruned_first_are_reported(sim, inbox):
    stage = await Stage.open(sim, webhooks=WEBHOOKS, server={"retention": 20})
    await stage.execute("act", id="first")
    await inbox.take()
    inbox.is_down = True
    await stage.execute("act", id="missed")
    while "has missed events" not in str(sim.trace):
        await asyncio.sleep(1)
    inbox.is_down = False
    await stage.execute("act", id="next")

    assert (await inbox.take()).call.id == "next"

"""Short ways to start calls, wait for their events, and read what their tools did."""

import time
from contextlib import closing, suppress

import psutil
import pytest

from toolkernel import EventKind, RefusedError, ToolCall


class Session:
    """A client that keeps to one session, so that tests can share a server."""

    def __init__(self, client, id):
        self.client = client
        self.id = id

    def call(self, tool_name, input=None, **key):
        return ToolCall.of(tool_name, input, session_id=self.id, **key)

    def execute(self, tool_name, input=None, **options):
        return self.client.execute(tool_name, input, session_id=self.id, **options)

    def submit(self, tool_name, input=None, *, id="", turn=0, **options):
        return self.client.submit(self.call(tool_name, input, id=id, turn=turn), **options)

    def start(self, tool_name, input=None, *, id="c", **options):
        """Returns once the tool is running, with the process ids that it reports."""
        self.submit(tool_name, input, id=id, wait=False, **options)
        return [int(pid) for pid in self.next(EventKind.TOOL_PROGRESS, id).message.split()]

    def next(self, kind, id="", after=0):
        events = self.client.watch(
            after_sequence=after, session_id=self.id, call_id=id, kinds=[kind]
        )
        with closing(events):
            return next(events)

    def result(self, id="c"):
        events = self.client.watch(after_sequence=0, session_id=self.id, call_id=id)
        with closing(events):
            return next(event.result for event in events if hasattr(event, "result"))

    def cancel(self, id=None, **options):
        return self.client.cancel(id, session_id=self.id, **options)

    def decide(self, id, decision, **options):
        return self.client.decide(id, decision, session_id=self.id, **options)

    def get(self, id="c", **options):
        return self.client.get_call(id, session_id=self.id, **options)

    def unresolved(self):
        return self.client.list_calls(session_id=self.id, unresolved=True).calls

    def left_in_doubt(self, tool_name, inputs):
        """Call the tool with each input, and return those whose calls are then unresolved."""
        ids = [self.submit(tool_name, input).call.id for input in inputs]
        unresolved = {call.id for call in self.unresolved()}
        return [input for id, input in zip(ids, inputs, strict=True) if id in unresolved]

    def runs_again(self, tool_name, input=None, **options):
        """Leave a call in doubt, and return whether its repeat starts."""
        first, second = (self.submit(tool_name, input, **options) for _ in range(2))
        assert first.call.id in {call.id for call in self.unresolved()}, first.result
        return second.call.attempt > 0

    def events(self, id=""):
        options = {"session_id": self.id, "call_id": id, "stop_at_end": True}
        return list(self.client.watch(after_sequence=0, **options))

    def steps(self, id="c"):
        """The call's kinds of event, without progress."""
        kinds = [event.kind.removeprefix("tool_") for event in self.events(id)]
        return [kind for kind in kinds if kind != "progress"]


class Ledger:
    """What tools did, as they recorded it outside the kernel; and a latch to hold them with."""

    def __init__(self, directory):
        self._file, self._latch = directory / "ledger", directory / "latch"
        self.noted = {"ledger": str(self._file)}
        self.held = {**self.noted, "until": str(self._latch)}

    @property
    def lines(self):
        return self._file.read_text().split() if self._file.exists() else []

    def release(self):
        self._latch.touch()


def refusal(code, match=None):
    return pytest.raises(RefusedError, match=match, check=lambda error: error.code == code)


def is_running(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def eventually(condition, seconds=20):
    """For the few things that no event announces, such as the end of another's process."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value

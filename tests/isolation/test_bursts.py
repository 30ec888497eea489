"""A burst of RPCs is set aside while it arrives, and one that has ended leaves nothing behind."""

import asyncio
import gc
from contextlib import asynccontextmanager
from types import SimpleNamespace

import grpc
import pytest

from tests.support.servers import TOOLS
from toolkernel.v1 import kernel_pb2 as pb
from toolkernel.v1.kernel_pb2_grpc import KernelServiceStub
from toolkernel_server.api.dispatch import Api
from toolkernel_server.api.quotas import Quotas
from toolkernel_server.assembly import open_kernel
from toolkernel_server.config.loading import default_config
from toolkernel_server.errors import overloaded
from toolkernel_server.transports.addresses import TcpAddress
from toolkernel_server.transports.grpc import bursts, handlers
from toolkernel_server.transports.grpc.server import RpcServer

FREE = 10
AT_ONCE = bursts._CROWD + FREE


class Door(bursts.Bursts):
    """Its time passes only in `tick`."""

    def __init__(self):
        super().__init__(FREE, lambda already_open: None)
        self.now, self.due = 0, []
        self._loop = SimpleNamespace(
            time=lambda: self.now,
            create_future=self._loop.create_future,
            call_soon=lambda *call: self.due.append(call),
            call_later=lambda _, *call: self.timers.append(call),
        )
        self.timers = []

    def arrive(self, count, scope="s"):
        """Return the turns of those that are set aside."""
        return [turn for _ in range(count) if (turn := self.enter(scope))]

    def tick(self):
        self.now += bursts._TICK
        self.due, self.timers = self.timers, []
        while self.due:
            callback, *arguments = self.due.pop(0)
            callback(*arguments)


async def test_a_burst_waits_until_it_has_stopped_growing():
    door = Door()
    aside = door.arrive(AT_ONCE + 100)
    assert len(aside) == 100
    aside.pop(3).cancel()
    for _ in range(3):
        door.tick()
        aside += door.arrive(20)
        assert not door.arrive(1, "other")
    door.tick()
    assert not any(turn.done() for turn in aside)
    door.tick()
    assert all(turn.done() for turn in aside)
    door.tick()
    assert not door.timers
    assert not door._bursts
    assert not door.arrive(FREE)


async def test_rpcs_that_replace_each_other_are_no_burst():
    door = Door()
    door.arrive(1000)
    door.tick()
    door.tick()
    for _ in range(5):
        for _ in range(1000):
            door.leave("s")
            assert not door.arrive(1)
        door.tick()


async def test_a_burst_shows_even_if_each_rpc_is_turned_away_at_once():
    door = Door()
    for _ in range(AT_ONCE):
        assert not door.arrive(1)
        door.leave("s", was_turned_away=True)
    assert door.arrive(1)
    door.tick()
    assert door._open == {"s": 1}


async def test_a_burst_that_goes_on_holds_no_rpc_for_long():
    door = Door()
    first = door.arrive(AT_ONCE + 100)
    while door.now <= bursts._LONGEST_WAIT:
        last = door.arrive(20)
        door.tick()
    assert all(turn.done() for turn in first)
    assert not any(turn.done() for turn in last)


@asynccontextmanager
async def served(tmp_path):
    config = default_config().with_module(str(TOOLS)).with_store(str(tmp_path / "store.db"))
    async with open_kernel(config) as running:
        await running.start()
        rpc = RpcServer(TcpAddress("127.0.0.1", 0), config.settings.limits, lambda: None)
        await rpc.start(Api(running.kernel, running.runs, running.views, authenticator=None))
        try:
            async with grpc.aio.insecure_channel(str(rpc.address)) as channel:
                yield KernelServiceStub(channel)
        finally:
            await rpc.stop()


async def test_a_burst_is_served_and_gives_back_its_count(tmp_path, monkeypatch):
    emptied, leave = asyncio.Event(), bursts.Bursts.leave

    def note_leaving(self, *arguments):
        leave(self, *arguments)
        if not self._open:
            emptied.set()

    monkeypatch.setattr(handlers, "_FREE", 0)
    monkeypatch.setattr(bursts, "_CROWD", 0)
    monkeypatch.setattr(bursts.Bursts, "leave", note_leaving)
    async with served(tmp_path) as stub:
        watches = [stub.WatchTools(pb.WatchToolsRequest()) for _ in range(20)]
        for each in watches[10:]:
            each.cancel()
        assert all([(await each.read()).digest for each in watches[:10]])
        assert not emptied.is_set()
        for each in watches:
            each.cancel()
        await asyncio.wait_for(emptied.wait(), 60)


async def test_only_an_rpc_that_met_a_quota_counts_as_turned_away(tmp_path, monkeypatch):
    def refuse(*_):
        raise overloaded("it is full")

    endings = asyncio.Queue()
    monkeypatch.setattr(bursts.Bursts, "leave", lambda _, scope, flag: endings.put_nowait(flag))
    async with served(tmp_path) as stub:
        await stub.ListCalls(pb.ListCallsRequest())
        assert not await endings.get()
        monkeypatch.setattr(Quotas, "check_unread", refuse)
        with pytest.raises(grpc.RpcError):
            await stub.ListCalls(pb.ListCallsRequest())
        assert await endings.get()


@pytest.mark.slow
async def test_an_rpc_that_has_ended_is_freed_without_a_collection(tmp_path):
    def count_rpcs():
        return sum(type(each).__name__ == "RPCState" for each in gc.get_objects())

    async with served(tmp_path) as stub:
        gc.disable()
        try:
            before = count_rpcs()
            for _ in range(20):
                with pytest.raises(grpc.RpcError):
                    await stub.GetCall(pb.GetCallRequest(call={"id": "none"}))
                with pytest.raises(grpc.RpcError):
                    await stub.ReadArtifact(pb.ReadArtifactRequest()).read()
                await stub.ListTools(pb.ListToolsRequest())
            assert count_rpcs() - before < 10
        finally:
            gc.enable()

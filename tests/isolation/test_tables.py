"""Nothing is left in memory of a scope that has gone."""

import asyncio
import gc
import threading
import time
from collections import deque
from contextlib import aclosing
from functools import lru_cache

import cachetools
import httpx2
import jwt
import pytest

from tests.support.over_http import path
from tests.support.servers import TOOLS, executor, rule, table
from toolkernel import AsyncClient, ExecutionContext, ToolCall
from toolkernel_server.api.dispatch import Api
from toolkernel_server.assembly import open_kernel
from toolkernel_server.auth.authentication import Authenticator
from toolkernel_server.concurrency.gates import Gate
from toolkernel_server.concurrency.threads import run_on_thread
from toolkernel_server.config.loading import read_config
from toolkernel_server.store.protocol import Retention
from toolkernel_server.transports.addresses import TcpAddress
from toolkernel_server.transports.grpc.server import RpcServer
from toolkernel_server.transports.http.server import HttpServer

MARK, SECRET, SCOPES = "transient-", "s" * 32, 8


def marks_in(key):
    if isinstance(key, tuple):
        return {mark for part in key for mark in marks_in(part)}
    return {key} if isinstance(key, str) and key.startswith(MARK) else set()


def tables_of_marks():
    """Return each dictionary, set and queue in this process that is keyed by most of the scopes.

    A cache is bounded by its own size. The collector does not track a dictionary of plain values,
    so we also look at what the tracked objects refer to.
    """
    gc.collect()
    tracked = gc.get_objects()
    caches = [each for each in tracked if issubclass(type(each), cachetools.Cache)]
    bounded = {id(part) for cache in caches for part in vars(cache).values()}
    memoized = [each for each in tracked if type(each) is type(lru_cache(len))]
    limited = [each for each in memoized if each.cache_parameters()["maxsize"]]
    bounded |= set(map(id, gc.get_referents(*limited)))
    found = {
        id(each): each
        for each in (*tracked, *gc.get_referents(*tracked))
        if issubclass(type(each), dict | set | deque) and SCOPES // 2 < len(each) < 50 * SCOPES
    }
    return [
        each
        for each in found.values()
        if id(each) not in bounded and len(marks_in(tuple(each))) > SCOPES // 2
    ]


async def come_and_go(scope, address, http):
    claims = {"iss": "i", "aud": "a", "sub": scope, "org": scope, "exp": time.time() + 600}
    token = jwt.encode(claims | {"roles": ["execute", "watch"]}, SECRET)
    async with AsyncClient(address, token=token) as client:
        async with aclosing(client.watch(after_sequence=0, session_id=scope)) as events:
            options = {"session_id": scope, "secrets": {"key": "hush"}}
            context = ExecutionContext(assistant_message="m" * 20_000)
            await client.execute("echo", {"pad": "x" * 70_000}, id=scope, **options)
            await client.execute("add", {"a": 1, "b": 2}, context=context, **options)
            await anext(events)
        await client.execute_batch([ToolCall.of("add", {"a": 1, "b": 2}, session_id=scope)] * 5)
        await client.plans.run({"tasks": [{"id": "t", "tool_name": "echo"}]}, run_id=scope)
        await client.list_calls()
        await client.cancel(session_id=scope)
    call = {"call": {"toolName": "echo", "input": {"pad": "x" * 70_000}}}
    reply = await http.post(
        path("Execute"), json=call, headers={"authorization": f"Bearer {token}"}
    )
    assert reply.is_success


@pytest.mark.slow
async def test_no_table_keeps_the_scopes_that_have_gone(tmp_path):
    (file := tmp_path / "toolkernel.toml").write_text(
        table("[jwt]", issuer="i", audience="a", scope_claim="org", secret=SECRET)
        + rule('tool == "charge"', "deny")
        + executor("python", module=TOOLS)
    )
    config = read_config(file).with_store(str(tmp_path / "store.db"))
    settings, loopback = config.settings, TcpAddress("127.0.0.1", 0)
    async with open_kernel(config, (), (), None, None) as running:
        await running.start()
        api = Api(running.kernel, running.runs, running.views, Authenticator(settings, tmp_path))
        rpc = RpcServer(loopback, settings.limits, lambda: None)
        web = HttpServer(loopback, api, settings, lambda: None)
        await rpc.start(api)
        await web.bind()
        try:
            async with web.serving(), httpx2.AsyncClient(base_url=web.url, trust_env=False) as http:
                for number in range(SCOPES):
                    await come_and_go(f"{MARK}{number}", str(rpc.address), http)
                # Pruning runs every minute, and forgets how much each scope has logged.
                await running.kernel._store.prune(Retention(3600, 3600))
                planted = {f"{MARK}{number}": 0 for number in range(SCOPES)}
                assert tables_of_marks() == [planted]
        finally:
            await rpc.stop()


async def test_a_gate_that_is_never_free_forgets_the_scopes_that_have_gone():
    gate = Gate(2)
    await gate.acquire("staying")
    for number in range(1000):
        (await gate.acquire(str(number))).release()
    assert "staying" in gate._served_at
    assert len(gate._served_at) < 40


async def test_cancelled_work_keeps_its_scopes_turn_until_its_thread_is_done():
    loop, started, may_end, order = (
        asyncio.get_running_loop(),
        asyncio.Event(),
        threading.Event(),
        [],
    )

    def slow():
        order.append("started")
        loop.call_soon_threadsafe(started.set)
        may_end.wait(60)
        order.append("ended")
        raise ValueError("nobody hears of this")

    for _ in range(10):
        job = asyncio.create_task(run_on_thread("s", slow))
        await started.wait()
        await run_on_thread("other", lambda: None)
        job.cancel()
        await asyncio.wait([job])
    may_end.set()
    await run_on_thread("s", lambda: order.append("next"))
    assert order == ["started", "ended", "next"]

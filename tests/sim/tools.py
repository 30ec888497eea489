"""The simulated tools, and the executor that runs each where its kind of tool would run."""

import asyncio
from collections.abc import Callable, Mapping
from enum import Enum, auto
from types import MappingProxyType
from typing import NamedTuple

from soak.history import Report
from soak.tools import Behaviour, Step, Traits, behaviour_in, own_mark
from tests.sim.loop import Process
from toolkernel import ErrorKind, ToolError, ToolResult
from toolkernel_server.calls.residence import Residence
from toolkernel_server.executors.host import BuiltinTool

TIMEOUT = 1.0


class Home(Enum):
    LOOP = auto()
    """It freezes and dies with its server, and a forced stop ends it."""
    THREAD = auto()
    """It freezes and dies with its server, and nothing else ends it."""
    WORKER = auto()
    """It runs on while its server is frozen. It dies with its server, and by a forced stop."""
    CHILD = auto()
    """Like a stdio MCP server, it dies with its server, and its call is answered at a stop."""
    REMOTE = auto()
    """Nothing ends it, and its call is answered at a stop."""


class Tool(NamedTuple):
    function: Callable
    """It is a coroutine function that takes a `Run`, and returns the output."""
    home: Home = Home.LOOP
    settings: Mapping = MappingProxyType({})
    traits: Traits = Traits()


def tool(function, home=Home.LOOP, *, traits=None, **settings):
    """`traits` has what the checkers cannot tell from the home and the settings."""
    known = Traits(
        is_idempotent=settings.get("idempotent", False),
        timeout=settings.get("timeout", 0),
        is_in_a_worker=home is Home.WORKER,
        is_remote=home is Home.REMOTE,
        is_silent="reconcile" in settings,
        is_reconciled="reconcile" in settings,
        is_unique="unique_by" in settings,
    )
    return Tool(function, home, settings, known._replace(**traits or {}))


class Run:
    """One start of a tool, as the tool sees it."""

    def __init__(self, sim, server, call, context, is_idempotent):
        self.sim, self.call, self.context = sim, call, context
        self.input = call.input
        self.mark = own_mark(self.input.get("mark", call.id), call.turn)
        self.dispatched = sim.now()
        self.deadline = self.dispatched + context.attempt.time_left
        self._server = server
        self._is_idempotent = is_idempotent

    def report(self, step):
        turn, key, pid = self.context.turn, self.context.idempotency_key, self._server.pid
        report = Report(self.mark, turn, step, key, pid, self.sim.now(), self._is_idempotent)
        self.sim.history.reports.append(report)
        self.sim.trace.add(self._server.name, f"{self.call.tool_name} for {self.mark}: {step}")


async def _charge(run):
    """It follows its script, as the soak's `charge` does."""
    behaviour = behaviour_in(run.input["script"], run.call.turn)
    if behaviour is Behaviour.BUSY or (
        behaviour is Behaviour.FLAKY and run.sim.random.random() < 0.5
    ):
        run.report(Step.BUSY)
        raise ToolError("The bank is busy.", retryable=True)
    run.report(Step.DECLINED if behaviour is Behaviour.DECLINE else Step.ACTED)
    await asyncio.sleep(run.input["seconds"])
    match behaviour:
        case Behaviour.DECLINE:
            raise ToolError("The card was declined.")
        case Behaviour.RAISE:
            run.report(Step.RAISED)
            raise RuntimeError("the script asks for this exception")
        case Behaviour.HANG:
            await asyncio.Event().wait()
        case Behaviour.LATE:
            await run.context.canceller.wait_async()
    run.report(Step.RETURNED)
    return run.mark


async def _log_in(run):
    secret = run.context.secrets["token"]
    run.context.progress(f"using {secret}")
    return f"{await _charge(run)} {secret}"


async def _pay(run):
    await run.sim.bank.charge(run, run.input["seconds"])
    if behaviour_in(run.input["script"], run.call.turn) is Behaviour.HANG:
        await asyncio.Event().wait()
    return run.mark


async def _find_payment(run, *, voids=False):
    run.report(Step.QUESTIONED)
    if run.input["script"] == [Behaviour.FLAKY] and run.sim.random.random() < 0.5:
        raise ToolError("The bank is busy.", retryable=True)
    is_applied = run.sim.bank.void(run.mark) if voids else run.sim.bank.has_charged(run.mark)
    await asyncio.sleep(run.input["seconds"] / 8)
    run.report(Step.FOUND if is_applied else Step.VOIDED if voids else Step.NOT_FOUND)
    return {"applied": is_applied, "output": run.mark} | ({"final": True} if voids else {})


async def _void_payment(run):
    return await _find_payment(run, voids=True)


def _payment(home, reconcile="find_payment", **settings):
    return tool(_pay, home, reconcile=reconcile, timeout=TIMEOUT, **settings)


TOOLS = {
    "charge": tool(_charge),
    "charge_in_process": tool(_charge, Home.WORKER),
    "charge_in_line": tool(_charge, max_concurrency=1),
    "fetch": tool(_charge, idempotent=True),
    "upload": tool(_charge, traits={"is_idempotent": True, "is_reloaded": True}),
    "book": tool(_charge, unique_by=["/input/mark"]),
    "book_by_key": tool(_charge, unique_by=["/input/mark"], idempotent=True),
    "refund": tool(_charge, timeout=TIMEOUT / 2),
    "transfer": tool(_charge, traits={"needs_approval": True}),
    "log_in": tool(_log_in, traits={"needs_a_secret": True}),
    "pay": _payment(Home.WORKER),
    "pay_on_a_thread": _payment(Home.THREAD),
    "pay_by_mcp": _payment(Home.CHILD),
    "pay_remotely": _payment(Home.REMOTE),
    "pay_or_void": _payment(Home.REMOTE, "void_payment"),
    "pay_by_key": _payment(Home.WORKER, idempotent=True),
    "pay_once": _payment(Home.WORKER, unique_by=["/input/mark"]),
    "find_payment": tool(_find_payment),
    "void_payment": tool(_void_payment),
}
_RESIDENCES = {Home.CHILD: Residence.SERVER, Home.REMOTE: Residence.REMOTE}


class _Child(Process):
    def __init__(self, is_a_worker):
        super().__init__()
        self.is_a_worker = is_a_worker
        self.died = asyncio.get_running_loop().create_future()

    def kill(self):
        super().kill()
        if not self.died.done():
            self.died.set_result(None)


class Executor:
    """One version of the tools, on one server."""

    def __init__(self, sim, server, changed_settings):
        self._sim = sim
        self._server = server
        self._settings = {
            name: {**each.settings, **changed_settings.get(name, {})}
            for name, each in sim.tools.items()
        }

    async def list_tools(self):
        return [
            BuiltinTool(
                name=name,
                settings=self._settings[name],
                residence=_RESIDENCES.get(each.home, Residence.ATTEMPT),
            )
            for name, each in self._sim.tools.items()
        ]

    async def execute(self, call, context):
        server, (function, home, _, _) = self._server, self._sim.tools[call.tool_name]
        is_idempotent = self._settings[call.tool_name].get("idempotent", False)
        run = Run(self._sim, server, call, context, is_idempotent)
        self._sim.trace.add(server.name, f"dispatches {run.mark} to {call.tool_name}")
        if self._sim.tools[call.tool_name].traits.is_reconciled:
            self._sim.history.dispatches[run.mark, call.attempt] = run.dispatched
        child = _Child(is_a_worker=home is Home.WORKER)
        if home in (Home.WORKER, Home.CHILD):
            server.children.append(child)
        running = (server if home in (Home.LOOP, Home.THREAD) else child).spawn(
            _result(function, run)
        )
        server.replica.notice("dispatch")
        if home in _RESIDENCES:
            with context.attempt.interruptible():
                await asyncio.wait([running])
        while not (running.done() or child.is_dead):
            try:
                await asyncio.wait([running, child.died], return_when=asyncio.FIRST_COMPLETED)
            except asyncio.CancelledError:
                if home is Home.THREAD and not self._sim.is_over:
                    continue
                child.kill()
                if home is Home.LOOP:
                    running.cancel()
                raise
        if not running.done():
            return ToolResult.failure("The tool's worker was killed.", kind=ErrorKind.WORKER_LOST)
        if isinstance(outcome := running.result(), Exception):
            raise outcome
        return outcome

    async def close(self):
        pass


async def _result(function, run):
    try:
        return ToolResult.success(await function(run))
    except Exception as error:
        return error


def create(options, host):
    return options["executor"]

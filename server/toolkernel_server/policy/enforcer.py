"""Asks both the rules and the policy engine. The stricter answer wins, and any fault denies."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any, Literal, TypeVar

import msgspec
from msgspec.structs import replace

from toolkernel import Artifact, Effect, ErrorKind, ToolResult
from toolkernel._shared import exact_json
from toolkernel._shared.text import capped, well_formed
from toolkernel_server.calls.outcomes import overrule
from toolkernel_server.calls.request import Request
from toolkernel_server.concurrency.pacing import QUICK_BYTES
from toolkernel_server.concurrency.threads import run_on_thread
from toolkernel_server.config.rules import Rule
from toolkernel_server.config.settings import MAX_SECONDS
from toolkernel_server.policy.defaults import Defaults
from toolkernel_server.policy.evaluators import Evaluators
from toolkernel_server.policy.protocol import Part, PolicyDecision, PolicyEngine, PolicyQuery
from toolkernel_server.policy.rules import ALLOW, Rules
from toolkernel_server.units import KIB

_log = logging.getLogger("toolkernel")
_N = TypeVar("_N", int, float)
_T = TypeVar("_T")

_ENGINE_TIMEOUT = 5.0
_ENGINE_TICK = 0.1
STRICTNESS = ("allow", "approve", "deny")
_WITHHELD = "[withheld by policy]"


class PolicyEnforcer:
    def __init__(
        self,
        rules: Sequence[Rule] = (),
        engine: PolicyEngine | None = None,
        evaluators: Evaluators | None = None,
        defaults_of: Callable[[str], Defaults | None] = lambda tool_name: None,
    ) -> None:
        """This raises ConfigError. Without evaluators, it only checks that the rules compile."""
        self.rules = {phase: Rules(rules, phase, evaluators) for phase in ("pre", "post")}
        self._engine = engine
        self._defaults_of = defaults_of
        self.checks_calls = bool(engine or self.rules["pre"])
        self.checks_outputs = bool(engine or self.rules["post"])

    def may_withhold(self, request: Request) -> bool:
        """Return whether this call's output could be denied, whatever it turns out to be."""
        return bool(self._engine) or self.rules["post"].may_deny(
            request.tool_name, request.key.scope
        )

    async def before(self, request: Request) -> PolicyDecision:
        return await self._decide("pre", request, "")

    async def after(
        self, request: Request, result: ToolResult, files: Sequence[Artifact] = ()
    ) -> ToolResult | None:
        """Return what the caller gets if the output is withheld, or None if it is allowed.

        Each text that comes beside the output is judged as if it were a string output.
        """
        has_output = bool(result.output_json or result.content or result.media or files)
        decision = await self._decide("post", request, result.output_json) if has_output else ALLOW
        for part, text in _texts_beside_the_output(result, files):
            if decision.effect == "allow":
                is_alone = not has_output and _is_the_tools_own(result)
                decision = await self._decide("post", request, _as_json(text), part, is_alone)
        if decision.effect == "allow":
            return None
        message = _sentence("The output is withheld by policy", decision.reason)
        emptied = replace(result, output_json="", content="", media=())
        if result.error:
            return replace(emptied, error=replace(result.error, message=message))
        return overrule(emptied, ErrorKind.DENIED, message)

    async def screened(
        self, request: Request, reports: list[tuple[str, float | None]]
    ) -> list[tuple[str, float | None]]:
        """Return the progress reports, without the messages that would be withheld as outputs."""
        if not (self.checks_outputs and self.may_withhold(request)):
            return reports
        shown = []
        for text, fraction in reports:
            decision = await self._decide("post", request, _as_json(text), "progress")
            shown.append((text if decision.effect == "allow" or not text else _WITHHELD, fraction))
        return shown

    async def allows_live_output(self, request: Request, text: str) -> bool:
        """It is shown only if the output is allowed as well."""
        decision = await self._decide("post", request, _as_json(text), "live_output", False)
        return decision.effect == "allow"

    async def _decide(
        self,
        phase: Literal["pre", "post"],
        request: Request,
        output_json: str,
        part: Part = "output",
        is_alone: bool = True,
    ) -> PolicyDecision:
        """Beside an output that was allowed, a text that cannot be judged is allowed too."""
        rules, defaults = self.rules[phase], self._defaults_of(request.tool_name)
        ruled = (
            await rules.decide(request, defaults, output_json, part, is_alone) if rules else ALLOW
        )
        if self._engine is None or ruled.effect == "deny":
            return ruled
        try:
            query = PolicyQuery(
                phase=phase,
                scope=request.key.scope,
                tool=request.tool_name,
                input=await _walk(request, defaults.filled if defaults else dict),
                context=request.context,
                output=await _decoded(request, output_json or "null"),
                part=part,
            )
            return _stricter(ruled, await _within_timeout(self._engine(query)))
        except Exception as error:  # Its message may quote the input, so it is not logged.
            if not (is_alone or isinstance(error, TimeoutError)):
                return ruled
            _log.error("the policy engine failed for %s: %s", request.key, type(error).__name__)
            return PolicyDecision("deny", "the policy could not be evaluated")


async def defaults_to_show(request: Request, defaults: Defaults | None) -> str:
    """Return an approval's `defaults_json`."""
    return await _walk(request, defaults.applied_json) if defaults else ""


async def _walk(request: Request, job: Callable[[Any], _T]) -> _T:
    if len(request.input_json) <= QUICK_BYTES:
        return job(request.input)
    return await run_on_thread(request.key.scope, lambda: job(request.input))


async def _decoded(request: Request, output_json: str) -> Any:
    if len(output_json) <= QUICK_BYTES:
        return exact_json.decode(output_json)
    return await run_on_thread(request.key.scope, lambda: exact_json.decode(output_json))


def denial(decision: PolicyDecision) -> ToolResult:
    message = _sentence("The call is denied by policy", decision.reason)
    return ToolResult.failure(message, kind=ErrorKind.DENIED)


def _texts_beside_the_output(
    result: ToolResult, files: Sequence[Artifact]
) -> Iterator[tuple[Part, str]]:
    if result.error and result.effect is not Effect.NONE:
        yield "error", result.error.message
    if result.content:
        yield "content", result.content
    if names := [each.name for each in (*files, *(media.artifact for media in result.media))]:
        yield "file_names", "\n".join(names)


def _is_the_tools_own(result: ToolResult) -> bool:
    kinds = (ErrorKind.EXECUTION_ERROR, ErrorKind.UNHANDLED_ERROR)
    return result.error is not None and result.error.kind in kinds


def _as_json(text: str) -> str:
    """CEL cannot read past a NUL."""
    return msgspec.json.encode(well_formed(text).replace("\0", "")).decode()


async def _within_timeout(answer: Awaitable[PolicyDecision]) -> PolicyDecision:
    """Count the timeout in ticks of the event loop, so that a stall of any length costs one."""
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    def tick(ticks_left: int) -> None:
        nonlocal timer
        if ticks_left:
            timer = loop.call_later(_ENGINE_TICK, tick, ticks_left - 1)
        else:
            timeout.reschedule(loop.time())

    async with asyncio.timeout(None) as timeout:
        timer = loop.call_later(_ENGINE_TICK, tick, round(_ENGINE_TIMEOUT / _ENGINE_TICK) - 1)
        try:
            return await answer
        finally:
            timer.cancel()


def _least(first: _N | None, second: _N | None) -> _N | None:
    return min((each for each in (first, second) if each is not None), default=None)


def _stricter(ruled: PolicyDecision, own: PolicyDecision) -> PolicyDecision:
    for bound in (own.expires_in, own.timeout, own.max_attempts):
        if bound is not None and not 0 < bound <= MAX_SECONDS:
            raise ValueError("a decision's bounds must be positive")
    leading = max(own, ruled, key=lambda decision: STRICTNESS.index(decision.effect))
    return PolicyDecision(
        leading.effect,
        capped(leading.reason, KIB),
        expires_in=_least(ruled.expires_in, own.expires_in),
        timeout=_least(ruled.timeout, own.timeout),
        max_attempts=_least(ruled.max_attempts, own.max_attempts),
    )


def _sentence(start: str, reason: str) -> str:
    return f"{start}: {reason}" if reason else f"{start}."

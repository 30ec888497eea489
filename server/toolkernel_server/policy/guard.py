"""The rules and the engine together. The stricter of the two decides, and any fault denies."""

import asyncio
import logging
from collections.abc import Sequence
from typing import Literal, TypeVar

import msgspec
from msgspec.structs import replace

from toolkernel import ErrorKind, ToolResult
from toolkernel._text import capped
from toolkernel_server.model.records import CallRecord
from toolkernel_server.model.settings import KIB, MAX_SECONDS
from toolkernel_server.model.states import overrule
from toolkernel_server.policy.protocol import PolicyDecision, PolicyEngine, PolicyQuery
from toolkernel_server.policy.rules import ALLOW, Rule, Rules

_log = logging.getLogger("toolkernel")
_N = TypeVar("_N", int, float)

_ENGINE_PATIENCE = 5.0
_STRICTNESS = ("allow", "approve", "deny")


class Guard:
    def __init__(self, rules: Sequence[Rule] = (), engine: PolicyEngine | None = None) -> None:
        """Raises ConfigError."""
        self._rules = {"pre": Rules(rules, "pre"), "post": Rules(rules, "post")}
        self._engine = engine
        self.checks_calls = bool(engine or self._rules["pre"])
        self.checks_outputs = bool(engine or self._rules["post"])

    async def before(self, record: CallRecord) -> PolicyDecision:
        return await self._decide("pre", record, "")

    async def after(
        self, record: CallRecord, result: ToolResult, has_files: bool
    ) -> ToolResult | None:
        """What the caller gets instead, if the output is withheld."""
        if not (result.output_json or result.content or result.media or has_files):
            return None
        decision = await self._decide("post", record, result.output_json)
        if decision.effect == "allow":
            return None
        message = _sentence("The output is withheld by policy", decision.reason)
        if result.error:
            return replace(result, output_json="", content=message, media=())
        return overrule(
            replace(result, output_json="", content="", media=()), ErrorKind.DENIED, message
        )

    async def _decide(
        self, phase: Literal["pre", "post"], record: CallRecord, output_json: str
    ) -> PolicyDecision:
        rules = self._rules[phase]
        ruled = await rules.decide(record, output_json) if rules else ALLOW
        if self._engine is None or ruled.effect == "deny":
            return ruled
        query = PolicyQuery(
            phase=phase,
            scope=record.key.scope,
            tool=record.call.tool_name,
            input=record.call.input,
            context=record.context,
            output=msgspec.json.decode(output_json or "null"),
        )
        try:
            async with asyncio.timeout(_ENGINE_PATIENCE):
                return _stricter(ruled, await self._engine(query))
        except Exception as error:  # Only its class, because its message may quote the input.
            _log.error("the policy engine failed for %s: %s", record.key, type(error).__name__)
            return PolicyDecision("deny", "the policy could not be evaluated")


def denial(decision: PolicyDecision) -> ToolResult:
    message = _sentence("The call is denied by policy", decision.reason)
    return ToolResult.failure(message, kind=ErrorKind.DENIED)


def _least(first: _N | None, second: _N | None) -> _N | None:
    return min((each for each in (first, second) if each is not None), default=None)


def _stricter(ruled: PolicyDecision, own: PolicyDecision) -> PolicyDecision:
    for bound in (own.expires_in, own.timeout, own.max_attempts):
        if bound is not None and not 0 < bound <= MAX_SECONDS:
            raise ValueError("a decision's bounds must be positive")
    leading = max(own, ruled, key=lambda decision: _STRICTNESS.index(decision.effect))
    return PolicyDecision(
        leading.effect,
        capped(leading.reason, KIB),
        expires_in=_least(ruled.expires_in, own.expires_in),
        timeout=_least(ruled.timeout, own.timeout),
        max_attempts=_least(ruled.max_attempts, own.max_attempts),
    )


def _sentence(start: str, reason: str) -> str:
    return f"{start}: {reason}" if reason else f"{start}."

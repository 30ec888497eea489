"""Has a run's expressions evaluated, and streams the outputs that they name from the store.

The server never decodes those outputs, and holds only a piece of a large one at a time.
"""

from collections.abc import Callable, Sequence
from contextlib import aclosing
from functools import partial
from typing import Any

import msgspec

from toolkernel import Compensation, Task
from toolkernel._shared.text import capped, utf8_size
from toolkernel_server.calls.records import CallRecord
from toolkernel_server.catalog.redacting import under_current_redact
from toolkernel_server.catalog.tools import Tool
from toolkernel_server.inputs.decoding import InputError
from toolkernel_server.kernel.kernel import Kernel
from toolkernel_server.plans import entries
from toolkernel_server.plans.graph import mentions
from toolkernel_server.plans.jobs import (
    BuildInput,
    Fault,
    Formula,
    Test,
    TooLarge,
    Use,
    build_input,
    decode_built,
    decode_tested,
)
from toolkernel_server.plans.loaded import LoadedRun
from toolkernel_server.plans.resources import Output, Resources
from toolkernel_server.plans.schedule import CallInput
from toolkernel_server.policy.evaluators import LimitError, Pieces
from toolkernel_server.policy.expressions import ExpressionError
from toolkernel_server.redaction.scrubbing import MASK, as_json
from toolkernel_server.units import KIB, MIB

_MAX_READ_BYTES = 64 * MIB
_MAX_CACHED_BYTES = 512 * KIB
_MAX_INPUT_ON_THE_LOOP = 16 * KIB
_INPUT_BYTES_BETWEEN_PAUSES = 32 * KIB
_MAX_QUOTED_BYTES = 2 * KIB  # The cause follows the expression, and must fit in the run's error.


class Evaluator:
    """Its methods raise ExpressionError, with a message that names the expression."""

    def __init__(self, kernel: Kernel, resources: Resources, run: LoadedRun) -> None:
        self._kernel = kernel
        self._resources = resources
        self._run = run
        self._scope = run.key.scope
        self._cached: dict[int, tuple[str, ...]] = {}
        """Each task whose output is cached had this `redact` then."""
        self._bytes_since_pause = 0

    def remember(self, task: int, record: CallRecord) -> Output:
        """Cache a task's output, since it is most often used at once."""
        request = under_current_redact(self._kernel.catalog, record.request)
        output = _output_of(record._replace(request=request))
        if output.bytes_held <= _MAX_CACHED_BYTES:
            self._resources.outputs[self, task] = output
            self._cached[task] = self._redact_of(task)
        return output

    def close(self) -> None:
        for task in self._cached:
            self._resources.outputs.pop((self, task), None)

    async def holds(self, text: str, own_output: Output | None = None) -> bool:
        job = Test([Formula(text, Use.VERIFY if own_output else Use.GUARD)])
        [holds] = await self._do(job, decode_tested, [text], own_output)
        return bool(holds)

    async def hold_together(self, guards: Sequence[str]) -> list[bool] | None:
        """Evaluate the guards in one job. If that fails, return None: each may still pass alone."""
        job = Test([Formula(text, Use.GUARD) for text in guards])
        try:
            return list(await self._do(job, decode_tested, guards))
        except ExpressionError:
            return None

    async def input_of(self, call: Task | Compensation) -> tuple[CallInput, str | None]:
        """Return the call's input and, if it is small, the same as the ledger may show it.

        Raises InputError if the input is over the limit.
        """
        tool, limit = self._kernel.catalog.find(call.tool_name), self._kernel.limits.max_input_bytes
        redact = tool.settings.redact if tool else ("/input",)
        input_from = sorted(call.input_from.items())
        job = BuildInput(call.input_json, input_from, redact, limit, entries.SMALL)
        if input_from or len(call.input_json) > _MAX_INPUT_ON_THE_LOOP:
            built = await self._do(job, decode_built, [text for _, text in input_from])
        else:
            built = await self._build_on_the_loop(job)
        if isinstance(built, TooLarge):
            size = f"{built.size:,}" if built.is_exact else f"over {built.size:,}"
            raise InputError(f"The input is {size} bytes, and the limit is {limit:,}.")
        shown_json = built.shown_json
        if tool and redact and shown_json and not await self._is_accepted_as_is(tool, built.json):
            shown_json = as_json(MASK)  # The `redact` pointers may have missed their values.
        return CallInput(built.json, built.carried), shown_json

    async def _is_accepted_as_is(self, tool: Tool, input_json: str) -> bool:
        await self._count_work_on_the_loop(len(input_json))
        try:
            tool.schema.accept(input_json, True, self._kernel.limits)
        except InputError:
            return False
        return True

    async def _build_on_the_loop(self, job: BuildInput) -> Any:
        await self._count_work_on_the_loop(len(job.fixed_json))
        return _unless_fault(build_input(job, {}, lambda _: None), [])

    async def _count_work_on_the_loop(self, size: int) -> None:
        self._bytes_since_pause += size
        if self._bytes_since_pause > _INPUT_BYTES_BETWEEN_PAUSES:
            self._bytes_since_pause = 0
            await self._resources.pacer.pause(self._scope)

    async def _do(
        self,
        job: object,
        decode: Callable[[msgspec.Raw], object],
        texts: Sequence[str],
        own_output: Output | None = None,
    ) -> Any:
        values = partial(self._values, texts, own_output)
        try:
            answered = await self._resources.evaluators.run(self._scope, job, decode, values)
        except LimitError as error:
            answered = Fault(str(error), error.step if texts else None)
        return _unless_fault(answered, texts)

    async def _values(self, texts: Sequence[str], own_output: Output | None) -> Pieces:
        schedule, each = self._run.schedule, partial(self._resources.pacer.each, self._scope)
        if any("context" in text for text in texts):
            yield "context", self._run.request.facts_json or "{}"
        sent: set[str] = set()
        policies: dict[str, Any] = {}
        has_sent_all, has_all_policies, size = False, False, 0
        async for text in each(texts):
            named = mentions(text)
            if not has_all_policies:
                policies |= {id: schedule.tasks[n].policy for id, n in self._find(named["policy"])}
                has_all_policies = named["policy"] is None
            wanted = [] if has_sent_all else self._find(named["outputs"])
            has_sent_all |= named["outputs"] is None
            sources: list[tuple[str, int | Output]] = [
                (f"outputs/{id}", task) for id, task in wanted if schedule.shows_output(task)
            ]
            sources += [("output", own_output)] if own_output and "output" in text else []
            async for name, source in each(sources):
                if name in sent:
                    continue
                sent.add(name)
                output = source if isinstance(source, Output) else await self._output(source)
                if (size := size + output.size) > _MAX_READ_BYTES:
                    cause = f"the outputs that it reads are over {_MAX_READ_BYTES // MIB} MiB"
                    raise _cannot_evaluate(text, cause)
                yield f"call/{name}", output.masked_call
                yield name, output.json
                if output.artifact_id:
                    chunks = self._kernel.read_artifact(self._scope, output.artifact_id, 0)
                    async with aclosing(chunks):
                        async for chunk in chunks:
                            yield name, chunk
        if any("policy" in text for text in texts):
            yield "policy", msgspec.json.encode({id: p for id, p in policies.items() if p})

    def _find(self, ids: set[str] | None) -> list[tuple[str, int]]:
        position = self._run.schedule.graph.position
        return [(id, position[id]) for id in (position if ids is None else ids) if id in position]

    def _redact_of(self, task: int) -> tuple[str, ...]:
        return self._kernel.catalog.redact_of(self._run.request.plan.tasks[task].tool_name)

    async def _output(self, task: int) -> Output:
        cached = self._resources.outputs.get((self, task))
        if cached and self._cached[task] == self._redact_of(task):
            return cached
        record = await self._kernel.get(self._run.call_key(task, undo=False))
        return self.remember(task, record._replace(status=record.status.as_resolved()))


def _output_of(record: CallRecord) -> Output:
    result = record.status.result
    assert result
    masked_call = msgspec.json.encode(record.request) if record.request.is_masked else b""
    text, artifact = result.output_json, result.output_artifact
    if artifact and not text:
        return Output("", artifact.id, masked_call, artifact.size + len(masked_call))
    return Output(text or "null", "", masked_call, utf8_size(text) + len(masked_call))


def _unless_fault(answer: object, texts: Sequence[str]) -> object:
    if not isinstance(answer, Fault):
        return answer
    if answer.step is None:
        raise ExpressionError(answer.cause)
    raise _cannot_evaluate(texts[answer.step], answer.cause)


def _cannot_evaluate(text: str, cause: str) -> ExpressionError:
    return ExpressionError(f"`{capped(text, _MAX_QUOTED_BYTES)}` cannot be evaluated: {cause}")

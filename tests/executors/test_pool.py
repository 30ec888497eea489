"""The wait for a worker, which is behind the kernel's own gate while processes start."""

import asyncio
from contextlib import contextmanager
from unittest.mock import Mock

from tests.support import output_tools
from toolkernel import Artifacts, Canceller, ToolCall
from toolkernel_server.calls.packaging import output_limits
from toolkernel_server.config.settings import Limits
from toolkernel_server.executors.protocol import AttemptContext, RunningAttempt
from toolkernel_server.executors.python.handle import Worker
from toolkernel_server.executors.python.messages import Load
from toolkernel_server.executors.python.pool import WorkerPool
from toolkernel_server.processes.spawner import Spawner


async def test_scopes_get_workers_in_turn():
    spawner, load = Spawner(), Load(output_limits(Limits()), output_tools.__file__, ".")
    pool = WorkerPool(lambda: Worker.start(spawner.start, load, {}), min_workers=1, max_workers=1)
    served = []

    async def call(name):
        @contextmanager
        def paused():
            yield
            served.append(name)

        attempt = Mock(
            spec=RunningAttempt,
            scope=name[0],
            canceller=Canceller(),
            artifacts=Artifacts(),
            idempotency_key=name,
            attempt_key=name,
            secrets={},
            values_to_mask=(),
            trace_headers={},
            needs_whole_output=False,
            timeout_paused=paused,
        )
        result = await pool.run(
            ToolCall(tool_name="plain_text", input_json='{"size":1}'),
            AttemptContext(_attempt=attempt),
        )
        assert result.output == "x"

    try:
        await asyncio.gather(*map(call, ["a1", "a2", "a3", "b1", "b2"]))
    finally:
        await pool.close()
        await spawner.close()
    assert served == ["a1", "b1", "a2", "b2", "a3"]

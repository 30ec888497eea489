"""The Python client's driver. harness.py describes the protocol."""

import asyncio
import hashlib
import json
import sys
from functools import partial
from pathlib import Path

from opentelemetry import context, propagate

from toolkernel import (
    AsyncClient,
    CallRef,
    Event,
    EventSink,
    RefusedError,
    Tls,
    ToolCall,
    UnavailableError,
)


def write(id, **line):
    print(json.dumps({"id": id, **line}), flush=True)


def read_call(confirmed_repeat_of=None, **call):
    confirmed = confirmed_repeat_of and CallRef(**confirmed_repeat_of)
    return ToolCall(confirmed_repeat_of=confirmed, **call)


def show_key(key):
    return key and {"id": key.id, "session_id": key.session_id, "turn": key.turn}


def show_reply(reply):
    shown = {"id": reply.call.id, "state": reply.call.state, "replayed": reply.replayed}
    shown["repeat_of"] = show_key(reply.call.repeat_of)
    if result := reply.result:
        shown["result"] = {
            "outcome": result.outcome,
            "effect": result.effect,
            "content": result.content,
            "output_json": result.output_json,
            "is_pruned": result.is_pruned,
            "error_kind": result.error and result.error.kind,
            "output_artifact_id": result.output_artifact and result.output_artifact.id,
        }
    return shown


def write_event(id, event):
    item = {"sequence": event.sequence, "kind": event.kind, "call_id": event.call.id}
    write(id, item=item | {"message": getattr(event, "message", None)})


class Operations:
    client = None

    def __init__(self):
        self.tasks = {}

    async def connect(
        self, id, target, reconnect_timeout, token="", token_file=None, tls=None, scope=""
    ):
        if self.client:
            await self.client.close()
        self.client = AsyncClient(
            target,
            token=Path(token_file).read_text if token_file else token,
            tls=Tls(**tls) if tls else False,
            reconnect_timeout=reconnect_timeout,
            scope=scope,
        )

    async def execute(self, id, call, wait="result", secrets=None, events=False, traceparent=""):
        context.attach(propagate.extract({"traceparent": traceparent}))
        sink = EventSink()
        if events:
            sink.on(Event, partial(write_event, id))
        waits = {"wait": wait != "none", "through_approvals": wait == "result"}
        reply = await self.client.submit(read_call(**call), secrets=secrets, sink=sink, **waits)
        return show_reply(reply)

    async def batch(self, id, calls, **options):
        replies = await self.client.submit_batch([ToolCall(**call) for call in calls], **options)
        return [show_reply(reply) for reply in replies]

    async def add(self, id, a, b):
        return str((await self.client.execute("add", {"a": int(a), "b": int(b)})).output)

    async def echo_twice(self, id, call):
        first = await self.client.submit(read_call(**call))
        return (await self.client.execute("echo", first.result.output)).output_json

    async def read_output(self, id, call):
        return (await self.client.submit(read_call(**call))).result.output

    async def abort(self, id, request):
        self.tasks[request].cancel()

    async def cancel(self, id, call):
        return await self.client.cancel(**call)

    async def preview(self, id, call):
        preview = await self.client.preview(read_call(**call))
        return {
            "verdict": preview.verdict,
            "reason": preview.reason,
            "repeat_of": show_key(preview.repeat_of),
            "can_be_confirmed": preview.can_be_confirmed,
        }

    async def decide(self, id, call, decision):
        await self.client.decide(decision=decision, **call)

    async def watch(self, id, **options):
        async for event in self.client.watch(**options):
            write_event(id, event)

    async def stream_output(self, id, call):
        async for piece in self.client.stream_output(**call):
            write(id, item={"stderr": piece.stream == "stderr", "text": piece.data.decode()})

    async def list_calls(self, id, **options):
        ids, token = [], ""
        while True:
            page = await self.client.list_calls(page_token=token, **options)
            ids += [call.id for call in page.calls]
            if not (token := page.next_page_token):
                return ids

    async def get_overview(self, id):
        tools = (await self.client.get_overview("hour")).tools
        return {t.tool_name: [t.total.calls, t.total.failed, t.unresolved] for t in tools}

    async def list_tools(self, id, read_only=False):
        tools = await self.client.list_tools()
        return [tool.name for tool in tools if tool.read_only or not read_only]

    async def read_artifact(self, id, artifact_id):
        data = await self.client.read_artifact(artifact_id)
        return {"size": len(data), "sha256": hashlib.sha256(data).hexdigest()}

    async def get_call(self, id, call, peek=False):
        stored = await self.client.get_call(**call, peek=peek)
        resolution, erasure = stored.call.resolution, stored.call.erasure
        fields = ("effect", "output_json", "reason", "resolved_by")
        return {
            "sent_by": stored.sent_by,
            "idempotency_key": stored.idempotency_key,
            "erased_by": erasure and erasure.erased_by,
            "resolution": resolution and {field: getattr(resolution, field) for field in fields},
        }

    async def resolve(self, id, call, output_json, **options):
        await self.client.resolve(**call, output=json.loads(output_json), **options)

    async def disable(self, id, **options):
        return (await self.client.disable_tool(**options)).switched_by

    async def enable(self, id, **options):
        switch = await self.client.enable_tool(**options)
        return switch and switch.switched_by

    async def get_tool(self, id, tool_name):
        status = await self.client.get_tool(tool_name)
        shown = {"disabled": status.disabled, "executor_kind": status.executor_kind}
        return shown | {"reasons": [switch.reason for switch in status.switches]}

    async def delete_session(self, id, **options):
        deleted = await self.client.delete_session(**options)
        return [deleted.call_count, deleted.run_count, deleted.view_count]

    async def list_runs(self, id, **options):
        ids, token = [], ""
        while True:
            page = await self.client.plans.list_runs(page_token=token, **options)
            ids += [run.run_id for run in page.runs]
            if not (token := page.next_page_token):
                return ids

    async def list_scopes(self, id):
        return await self.client.list_scopes()

    async def reload(self, id):
        return (await self.client.reload()).added_tools


async def answer(operations, id, op, **fields):
    try:
        write(id, value=await getattr(operations, op)(id, **fields))
    except RefusedError as error:
        details = {"code": error.code, "message": str(error), "retry_delay": error.retry_delay}
        write(id, error={"kind": "refused", **details})
    except UnavailableError as error:
        write(id, error={"kind": "unavailable", "call_ids": [call.id for call in error.calls]})
    except asyncio.CancelledError:
        write(id, error={"kind": "aborted"})
    except Exception as error:
        write(id, error={"kind": "other", "message": repr(error)})


async def main():
    operations = Operations()
    while line := await asyncio.to_thread(sys.stdin.readline):
        for request in json.loads(line):
            operations.tasks[request["id"]] = asyncio.create_task(answer(operations, **request))
    if operations.client:
        await operations.client.close()


asyncio.run(main())

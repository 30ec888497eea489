import json

from common import serve, shout
from pydantic_ai import (
    Agent,
    DeferredToolRequests,
    DeferredToolResults,
    ModelMessagesTypeAdapter,
    ModelResponse,
    TextPart,
    ToolApproved,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from toolkernel.pydantic_ai import KernelTools, ProgressEvent


def last_prompt(messages):
    return max(n for n, each in enumerate(messages) if isinstance(each.parts[-1], UserPromptPart))


def results_in(messages):
    parts = [part for message in messages for part in message.parts]
    return [part for part in parts if isinstance(part, ToolReturnPart)]


def seen(part):
    images = [file.media_type for file in part.files]
    return {"id": part.tool_call_id, "text": part.model_response_str(), "images": images}


def scripted_model(run):
    def reply(messages, _):
        saw = [seen(part) for part in results_in(messages[last_prompt(messages) :])]
        calls = run.scripted_calls(messages[last_prompt(messages)].parts[-1].content, saw)
        parts = [ToolCallPart(name, input, id) for id, name, input in calls]
        ending = "length" if run.cut and calls else "stop"
        return ModelResponse(parts or [TextPart(json.dumps(saw))], finish_reason=ending)

    async def stream(messages, info):
        for n, part in enumerate(reply(messages, info).parts):
            if isinstance(part, TextPart):
                yield part.content
            else:
                yield {n: DeltaToolCall(part.tool_name, part.args, tool_call_id=part.tool_call_id)}

    return FunctionModel(reply, stream_function=stream)


async def run_agent(run):
    async def on_events(_, events):
        async for event in events:
            if isinstance(event, ProgressEvent):
                run.emit(progress=event.message)

    def save(messages):
        run.save(ModelMessagesTypeAdapter.dump_json(messages).decode())

    kernel, approver = run.clients()
    agent = Agent(
        scripted_model(run),
        tools=[shout],
        capabilities=[
            KernelTools(kernel, save=save, approver=approver, secrets=lambda _: run.secrets)
        ],
        output_type=[str, DeferredToolRequests],
    )
    history, answers = ModelMessagesTypeAdapter.validate_json(run.load() or "[]"), None
    if run.trim:
        history = history[last_prompt(history) :]
    if run.answer is not None:
        last = max(n for n, message in enumerate(history) if message.kind == "response")
        answered = {part.tool_call_id for part in results_in(history[last:])}
        paused = {call.tool_call_id for call in history[last].tool_calls} - answered
        answer = run.answer and ToolApproved(override_args=run.edit)
        answers = DeferredToolResults(approvals=dict.fromkeys(paused, answer))
    result = await agent.run(
        run.calls and json.dumps(run.calls),
        message_history=history,
        conversation_id=run.session,
        deferred_tool_results=answers,
        event_stream_handler=None if run.cut else on_events,  # This stream has no finish reason.
    )
    save(result.all_messages())
    if isinstance(result.output, DeferredToolRequests):
        return {"paused": len(result.output.approvals)}
    return {"saw": json.loads(result.output)}


if __name__ == "__main__":
    serve(run_agent)

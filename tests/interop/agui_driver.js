// Drives an AG-UI endpoint with the real client, which also verifies each stream, and prints what it saw.
import { HttpAgent } from "@ag-ui/client";

// With headers, the endpoint is the server's own. Without, it is the example's.
const url = process.argv[2];
const headers = process.argv[3] && JSON.parse(process.argv[3]);

function cancelRun(threadId, runId) {
  if (!headers) return fetch(`${url}threads/${threadId}/runs/${runId}`, { method: "DELETE" });
  const body = JSON.stringify({ threadId, runId });
  return fetch(`${url}/cancel`, { method: "POST", headers: { ...headers, "content-type": "application/json" }, body });
}

function agent(threadId, ...calls) {
  const toolCalls = calls.map(([name, input], n) => ({
    id: `call_${n}`,
    type: "function",
    function: { name, arguments: JSON.stringify(input) },
  }));
  const initialMessages = [{ id: "m1", role: "assistant", toolCalls }];
  return new HttpAgent({ url, headers, threadId, initialMessages, initialState: { page: "orders" } });
}

async function run(agent, runId, resume, onStart, tools) {
  const events = [];
  const onEvent = ({ event }) => {
    if (events.push(event) === 1) onStart?.();
  };
  await agent.runAgent({ runId, resume, tools }, { onEvent }).catch((error) => events.length > 1 || console.error(error));
  const last = events.at(-1);
  const results = agent.messages.filter((message) => message.role === "tool").map((message) => message.content);
  const version = events[0].protocolVersion;
  return { end: last.outcome?.type ?? last.code ?? last.type, version, last, results, state: agent.state };
}

const refund = (order_id, amount) => ["refund", { order_id, amount }];
const answer = (approved) => [{ interruptId: "call_0", status: "resolved", payload: { approved } }];
const seen = {};

seen.success = await run(agent("t1", refund("small", 35)), "r1");
seen.repeat = await run(agent("t1", refund("small", 35)), "r1");
seen.changed = await run(agent("t1", refund("small", 36)), "r1");

const approving = agent("t2", refund("large", 320), ["get_order", { order_id: "absent" }]);
seen.interrupt = await run(approving, "r1");
seen.resume = await run(approving, "r2", answer(true));
seen.interruptAgain = await run(agent("t2", refund("large", 320), ["get_order", { order_id: "absent" }]), "r1");

const denying = agent("t3", refund("large", 999));
await run(denying, "r1");
seen.denial = await run(denying, "r2", answer(false));

seen.unasked = await run(agent("t8", refund("large", 999)), "r1", answer(true));

const editing = agent("t9", refund("large", 500));
await run(editing, "r1");
const payload = { approved: true, editedArgs: { order_id: "large", amount: 5 } };
seen.edited = await run(editing, "r2", [{ interruptId: "call_0", status: "resolved", payload }]);
seen.abandoned = await run(editing, "r3", [{ interruptId: "call_0", status: "cancelled" }]);

// The client refuses to send a partial resume, so a second client, which saw no interrupt, sends it.
const pair = () => agent("t10", refund("large", 201), refund("large", 202));
await run(pair(), "r1");
seen.partial = await run(pair(), "r2", answer(true));

// After RUN_ERROR the client still holds the interrupt, and must answer it again to go on.
const failing = agent("t11", refund("closed-card", 500));
await run(failing, "r1");
seen.approvedFailure = await run(failing, "r2", answer(true));
seen.afterFailure = await run(failing, "r3", answer(true));

const chart = { name: "show_chart", description: "Draws a chart.", parameters: { type: "object" } };
const mixed = agent("t12", ["show_chart", {}], ["get_order", { order_id: "small" }]);
seen.frontEnd = await run(mixed, "r1", undefined, undefined, [chart]);

// The client makes a message for each call whose TOOL_CALL_START has no parentMessageId.
const split = agent("t13", refund("large", 203), ["get_order", { order_id: "small" }]);
const apart = split.messages[0].toolCalls.map((call) => ({ id: call.id, role: "assistant", toolCalls: [call] }));
split.setMessages([...apart, { id: "m2", role: "assistant", content: "One moment." }]);
seen.split = await run(split, "r1");
seen.splitResume = await run(split, "r2", answer(true));

seen.failure = await run(agent("t4", refund("closed-card", 50)), "r1");

const leaving = agent("t5", ["sh", { script: "echo once >> shop.log; sleep 1" }]);
await run(leaving, "r1", undefined, () => leaving.abortRun());
seen.reconnect = await run(agent("t5", ["sh", { script: "echo once >> shop.log; sleep 1" }]), "r1");

const cancel = () => setTimeout(() => cancelRun("t6", "r1"), 300);
seen.cancel = await run(agent("t6", ["hang", {}]), "r1", undefined, cancel);
await cancelRun("t7", "r1");
seen.cancelFirst = await run(agent("t7", refund("small", 1)), "r1");

console.log(JSON.stringify(seen));

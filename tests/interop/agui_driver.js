// Drives an AG-UI endpoint with the real client, which also verifies each stream, and prints what it saw.
import { HttpAgent } from "@ag-ui/client";

const url = process.argv[2];

function agent(threadId, ...calls) {
  const toolCalls = calls.map(([name, input], n) => ({
    id: `call_${n}`,
    type: "function",
    function: { name, arguments: JSON.stringify(input) },
  }));
  const initialMessages = [{ id: "m1", role: "assistant", toolCalls }];
  return new HttpAgent({ url, threadId, initialMessages, initialState: { page: "orders" } });
}

async function run(agent, runId, resume, onStart) {
  const events = [];
  const onEvent = ({ event }) => {
    if (events.push(event) === 1) onStart?.();
  };
  await agent.runAgent({ runId, resume }, { onEvent }).catch((error) => events.length > 1 || console.error(error));
  const last = events.at(-1);
  const results = agent.messages.filter((message) => message.role === "tool").map((message) => message.content);
  return { end: last.outcome?.type ?? last.code ?? last.type, last, results, state: agent.state };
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

seen.failure = await run(agent("t4", refund("closed-card", 50)), "r1");

const leaving = agent("t5", ["sh", { script: "echo once >> shop.log; sleep 1" }]);
await run(leaving, "r1", undefined, () => leaving.abortRun());
seen.reconnect = await run(agent("t5", ["sh", { script: "echo once >> shop.log; sleep 1" }]), "r1");

const cancel = () => setTimeout(() => fetch(`${url}threads/t6/runs/r1`, { method: "DELETE" }), 300);
seen.cancel = await run(agent("t6", ["hang", {}]), "r1", undefined, cancel);
await fetch(`${url}threads/t7/runs/r1`, { method: "DELETE" });
seen.cancelFirst = await run(agent("t7", refund("small", 1)), "r1");

console.log(JSON.stringify(seen));

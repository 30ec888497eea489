// Lists tools, executes a call, replays it, and watches and cancels another.
//
//   node dist/caller.js [ADDRESS]

import { type Call, type CallKey, createClient, EventKind } from "toolkernel";

const kernel = createClient({ target: process.argv[2] });
const sessionId = `typescript-${crypto.randomUUID()}`;

async function cancelOnceRunning(call: Call & CallKey) {
  const events = await kernel.watch({ sessionId });
  await kernel.submit(call, { until: "record" });
  for await (const event of events) {
    console.log("event:", EventKind[event.kind].toLowerCase());
    if (event.result) return;
    if (event.progress) await kernel.cancel(call, { reason: "enough" });
  }
}

for (const tool of await kernel.listTools()) {
  console.log("tool:", tool.name);
}

// The second time, the key is already recorded, so the tool does not run.
const add = { id: "call_0", sessionId, toolName: "go.add", input: { a: 2n ** 53n, b: 1 } };
for (let time = 0; time < 2; time++) {
  const { result, replayed } = await kernel.submit(add);
  console.log(`result: ${result?.output}, replayed: ${replayed}`);
}

await cancelOnceRunning({ id: "call_1", sessionId, toolName: "go.sleep", input: { seconds: 60 } });
kernel.close();

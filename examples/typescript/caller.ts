// Lists tools, executes a call, replays it, and watches and cancels another.
//
//   node dist/caller.js [ADDRESS]

import { createClient } from "@connectrpc/connect";
import { createGrpcTransport, Http2SessionManager } from "@connectrpc/connect-node";
import { EventKindSchema } from "./gen/toolkernel/v1/event_pb.js";
import { KernelService, Wait } from "./gen/toolkernel/v1/kernel_pb.js";

const baseUrl = `http://${process.argv[2] ?? "127.0.0.1:50051"}`;
const sessionManager = new Http2SessionManager(baseUrl);
const kernel = createClient(KernelService, createGrpcTransport({ baseUrl, sessionManager }));

const sessionId = `typescript-${crypto.randomUUID()}`;

// Pass the model's text on as it is: JSON.parse would round an integer past 2^53.
function call(id: string, toolName: string, input: string) {
  return { id, sessionId, toolName, arguments: { case: "inputJson", value: input } } as const;
}

async function cancelOnceRunning(sleep: ReturnType<typeof call>) {
  await kernel.execute({ call: sleep, wait: Wait.NONE });
  // From the start of the log, so that the watch also has what happened before it began.
  for await (const { events } of kernel.watchEvents({ sessionId, callId: sleep.id, afterSequence: 0n })) {
    for (const event of events) {
      console.log("event:", EventKindSchema.value[event.kind].name);
      if (event.result) return;
      if (event.progress) await kernel.cancel({ call: { id: sleep.id, sessionId }, reason: "enough" });
    }
  }
}

for (const tool of (await kernel.listTools({})).tools) {
  console.log("tool:", tool.name);
}

// The second time, the key is already recorded, so the tool does not run.
const add = call("call_0", "go.add", '{"a": 9007199254740992, "b": 1}');
for (let time = 0; time < 2; time++) {
  const { result, replayed } = await kernel.execute({ call: add });
  console.log(`result: ${result?.content}, replayed: ${replayed}`);
}

await cancelOnceRunning(call("call_1", "go.sleep", '{"seconds": 60}'));
sessionManager.abort();

// Calls a kernel through one of Connect's transports for browsers, and prints what it saw as JSON.
//
//   node dist/connect_web.js URL connect|grpc-web json|binary SESSION

import { Code, ConnectError, createClient } from "@connectrpc/connect";
import { createConnectTransport, createGrpcWebTransport } from "@connectrpc/connect-web";
import { EventKind } from "./gen/toolkernel/v1/event_pb.js";
import { KernelService, Wait } from "./gen/toolkernel/v1/kernel_pb.js";
import { PlanService } from "./gen/toolkernel/v1/plan_pb.js";

const [baseUrl, protocol, encoding, sessionId] = process.argv.slice(2);
const createTransport = protocol === "connect" ? createConnectTransport : createGrpcWebTransport;
const transport = createTransport({ baseUrl, useBinaryFormat: encoding === "binary" });
const kernel = createClient(KernelService, transport);

function call(id: string, toolName: string, input: string) {
  return { id, sessionId, toolName, arguments: { case: "inputJson", value: input } } as const;
}

async function add(input: string) {
  const { result, replayed } = await kernel.execute({ call: call("sum", "add", input) });
  return { content: result?.content, replayed };
}

// The call ends only once its first event has arrived, so a response that is held back never ends.
async function watchAndCancel() {
  await kernel.execute({ call: call("endless", "hang", "{}"), wait: Wait.NONE });
  const kinds = [];
  for await (const { events } of kernel.watchEvents({ sessionId, callId: "endless", afterSequence: 0n })) {
    for (const event of events) {
      kinds.push(EventKind[event.kind]);
      if (event.result) return kinds;
      await kernel.cancel({ call: { id: "endless", sessionId } });
    }
  }
}

async function batch(...inputs: string[]) {
  const contents = [];
  for await (const { items } of kernel.executeBatch({ calls: inputs.map((each, n) => call(`b${n}`, "add", each)) })) {
    for (const item of items) contents[item.index] = item.result?.content;
  }
  return contents;
}

async function readArtifact(id: string) {
  for await (const _ of kernel.readArtifact({ id }));
}

async function refusal(request: Promise<unknown>) {
  try {
    await request;
  } catch (error) {
    if (!(error instanceof ConnectError)) throw error;
    const details = error.details.flatMap((each) =>
      "type" in each ? [[each.type, Buffer.from(each.value).toString("base64")]] : [],
    );
    return { code: Code[error.code], message: error.rawMessage, details: Object.fromEntries(details) };
  }
}

const plan = { tasks: [{ id: "first", toolName: "añadir" }] };
const seen = {
  first: await add('{"a": 9007199254740992, "b": 1}'),
  again: await add('{"a": 9007199254740992, "b": 1}'),
  watched: await watchAndCancel(),
  batch: await batch('{"a": 1, "b": 2}', '{"a": 3, "b": 4}'),
  conflict: await refusal(add('{"a": 1, "b": 1}')),
  refusedStream: await refusal(readArtifact("absent")),
  badPlan: await refusal(createClient(PlanService, transport).runPlan({ plan })),
};
console.log(JSON.stringify(seen));

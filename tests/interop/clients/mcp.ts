// Lets a test drive an official MCP client, with one line of JSON for each command and each reply.
//
//   node dist/mcp.js 1|2 URL
//   node dist/mcp.js 1|2 COMMAND ARGUMENT...
//
// The first argument is the SDK's major version. Version 1 knows only the protocols up to 2025.

import { createInterface } from "node:readline";

type Call = { name: string; arguments?: Record<string, unknown>; _meta?: Record<string, unknown> };
type CallOptions = { signal: AbortSignal; onprogress: (progress: unknown) => void };
type Command = { do: "list" } | { do: "call"; call: Call } | { do: "cancel" };

const [major, target, ...args] = process.argv.slice(2);
const identity = { name: "toolkernel-tests", version: "1" };
const url = URL.canParse(target) ? new URL(target) : undefined;
const program = { command: target, args, env: process.env as Record<string, string> };

async function connectWithVersion1() {
  const { Client } = await import("@modelcontextprotocol/sdk/client/index.js");
  const { StdioClientTransport } = await import("@modelcontextprotocol/sdk/client/stdio.js");
  const { StreamableHTTPClientTransport } = await import("@modelcontextprotocol/sdk/client/streamableHttp.js");
  const client = new Client(identity);
  const transport = url ? new StreamableHTTPClientTransport(url) : new StdioClientTransport(program);
  // This is the only way in which the client tells which version was agreed.
  let protocol: string | undefined;
  const http = transport instanceof StreamableHTTPClientTransport ? transport : undefined;
  if (!http) Object.assign(transport, { setProtocolVersion: (version: string) => (protocol = version) });
  await client.connect(transport);
  const callTool = (call: Call, options: CallOptions) => client.callTool(call, undefined, options);
  return { client, transport, callTool, protocol: http?.protocolVersion ?? protocol };
}

async function connectWithVersion2() {
  const { Client, StreamableHTTPClientTransport } = await import("@modelcontextprotocol/client");
  const { StdioClientTransport } = await import("@modelcontextprotocol/client/stdio");
  const client = new Client(identity, { versionNegotiation: { mode: "auto" } });
  const transport = url ? new StreamableHTTPClientTransport(url) : new StdioClientTransport(program);
  await client.connect(transport);
  const callTool = (call: Call, options: CallOptions) => client.callTool(call, options);
  return { client, transport, callTool, protocol: client.getNegotiatedProtocolVersion() };
}

function reply(message: object) {
  console.log(JSON.stringify(message));
}

function replyWhenSettled(request: Promise<unknown>) {
  request.then(
    (result) => reply({ result }),
    (error) => reply({ error: String(error) }),
  );
}

const { client, transport, callTool, protocol } = await (major === "1" ? connectWithVersion1() : connectWithVersion2());
reply({ protocol, pid: "pid" in transport ? transport.pid : null });

let latestCall = new AbortController();
for await (const line of createInterface({ input: process.stdin })) {
  const command: Command = JSON.parse(line);
  if (command.do === "list") {
    replyWhenSettled(client.listTools());
  } else if (command.do === "call") {
    latestCall = new AbortController();
    const onprogress = (progress: unknown) => reply({ progress });
    replyWhenSettled(callTool(command.call, { signal: latestCall.signal, onprogress }));
  } else {
    latestCall.abort("the user cancelled");
  }
}
await client.close();
process.exit(); // A call that lost its server would otherwise keep the process alive until it timed out.

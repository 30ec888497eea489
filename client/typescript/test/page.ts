// Runs in a browser, for tests/interop/typescript/test_browser.py, and posts each finding to /report.

import { createClient, EventKind, Outcome, RefusedError } from "toolkernel/http";

const { url, token, sessionId, held } = await (await fetch("/settings")).json();
const kernel = createClient({ url, token });
const report = (finding: unknown) => fetch("/report", { method: "POST", body: `${finding}` });
const events = await kernel.watch({ sessionId, kinds: [EventKind.TOOL_STARTED] });

const sum = await kernel.execute({ sessionId, toolName: "add", input: { a: 2n ** 53n, b: 1 } });
await report(`${typeof sum.output} ${sum.output}`);

const refusal = await kernel.getCall({ id: "none" }).catch((error) => error);
await report(refusal instanceof RefusedError && refusal.code);

const controller = new AbortController();
const onEvent = ({ progress }: { progress?: object }) => progress && controller.abort("enough");
const aborted = { id: "aborted", sessionId, toolName: "charge", input: { ...held, name: "a" } };
await report(await kernel.execute(aborted, { signal: controller.signal, onEvent }).catch(String));

// The test kills the server while this call runs, and while the watch is open.
const lost = kernel.execute({ ...aborted, id: "lost", input: { ...held, name: "b" } });
void lost.then(async ({ outcome }) => {
  await report(Outcome[outcome]);
  await kernel.execute({ sessionId, toolName: "echo" });
});
const started = [];
for await (const { call } of events) {
  started.push(call?.toolName);
  if (call?.toolName === "echo") break;
}
await report(started);

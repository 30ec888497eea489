// Sends one run's tool calls to the kernel.
//
// `Preview` tells whether a call needs approval, because sending the call to find out would run it
// before the SDK has let it. A call that does need one is then recorded, so that it can also be
// decided outside the application.

import type { ModelMessage } from "ai";
import type { Client } from "../client.js";
import { RefusedError } from "../errors.js";
import { Effect } from "../gen/toolkernel/v1/call_pb.js";
import type { Event } from "../gen/toolkernel/v1/event_pb.js";
import { Verdict } from "../gen/toolkernel/v1/kernel_pb.js";
import { stringifyJson } from "../json.js";
import { required } from "../messages.js";
import { follow } from "../signals.js";
import type { Call, CallKey, ExecuteOptions, Result, Watch } from "../types.js";
import { findApproval, findCall } from "./history.js";
import type { RecordingModel } from "./model.js";
import { type KernelToolOutput, type KernelToolProgress, readOutput } from "./outputs.js";
import { keyOf } from "./stamps.js";

const CANCEL_TIMEOUT_MS = 5000;
const WITHDRAWN =
  "This call was changed while it waited, so it was not run. Call it again with these arguments.";
const TOO_LATE =
  "This call was changed after it had already started with its earlier arguments, so the changed " +
  "call was not run.";

export type Terms = Pick<ExecuteOptions, "context" | "secrets" | "timeoutMs" | "retry">;

/** One of the model's tool calls, with the history that the SDK gave along with it. */
export interface ToolUse {
  toolName: string;
  toolCallId: string;
  input: unknown;
  messages: ModelMessage[];
}

interface Settings {
  sessionId: string;
  approver: Client | undefined;
  terms: Terms;
  canWatch: boolean;
}

export class KernelCalls {
  constructor(
    readonly kernel: Client,
    readonly recorder: RecordingModel,
    readonly settings: Settings,
  ) {}

  async needsApproval(use: ToolUse): Promise<boolean> {
    const { terms } = this.settings;
    const { signal, isCutOff } = this.recorder;
    const call = this.callOf(use);
    // SDK 6 asks again on a resume, and reports a denial if the answer has become no.
    if (findApproval(use.messages, use.toolCallId)) return true;
    // The SDK runs no call of a reply that was cut off, but it would run one that got an approval.
    if (isCutOff) return false;
    await this.recorder.ensureSaved(use.messages);
    const { verdict } = await this.kernel.preview(call, { context: terms.context, signal });
    if (verdict !== Verdict.ASK) return false;
    return !(await this.kernel.submit(call, { ...terms, signal, until: "pause" })).result;
  }

  /** Gives the tool's progress as it comes, and then its output. */
  async *execute(
    use: ToolUse,
    signal: AbortSignal | undefined,
  ): AsyncGenerator<KernelToolProgress | KernelToolOutput> {
    const reports: KernelToolProgress[] = [];
    let wake = () => {};
    const onEvent = ({ progress }: Event) => {
      if (!progress) return;
      reports.push({ progress: { message: progress.message, fraction: progress.fraction } });
      wake();
    };
    const output = this.#output(use, { signal, onEvent });
    let hasEnded = false;
    const end = () => {
      hasEnded = true;
      wake();
    };
    output.then(end, end);
    while (!hasEnded || reports.length > 0) {
      if (reports.length > 0) yield* reports.splice(0);
      else await new Promise<void>((resolve) => (wake = resolve));
    }
    yield await output;
  }

  callOf({ toolName, toolCallId, input, messages }: ToolUse): Call & CallKey {
    const key = keyOf(toolCallId, this.settings.sessionId);
    const fresh = this.recorder.reply.find(
      (part) => part.type === "tool-call" && part.toolCallId === toolCallId,
    );
    const metadata = fresh?.providerMetadata ?? findCall(messages, toolCallId)?.providerOptions;
    const exact = metadata?.toolkernel?.input;
    // The application may have repaired or refined the input, and then the model's text is stale.
    const isCurrent = typeof exact === "string" && parsesTo(exact, input);
    return { ...key, toolName, input: isCurrent ? exact : stringifyJson(input) };
  }

  /**
   * The kernel refuses a call whose input has been edited in the history. The SDK cannot ask for a
   * second approval of one call, so the original is withdrawn, and the model is told to call again.
   */
  async outputOf(key: CallKey, result: Promise<Result>): Promise<KernelToolOutput> {
    try {
      return await readOutput(this.kernel, await result);
    } catch (error) {
      if (!(error instanceof RefusedError && error.code === "ALREADY_EXISTS")) throw error;
      return { ok: false, content: await this.#withdrawEdited(key), outputJson: "", images: [] };
    }
  }

  async #withdrawEdited(key: CallKey): Promise<string> {
    if (!(await this.kernel.getCall(key)).call?.attempt) {
      await this.kernel.cancel(key, { reason: "the call was changed while it waited" });
    }
    const { call, result } = await this.kernel.getCall(key); // It may have started meanwhile.
    if (result ? result.effect === Effect.NONE : !call?.attempt) return WITHDRAWN;
    const ending = result
      ? `The earlier call's result: ${result.content}`
      : "That one has not ended.";
    return `${TOO_LATE} ${ending}`;
  }

  async #output(use: ToolUse, options: ExecuteOptions): Promise<KernelToolOutput> {
    try {
      await this.recorder.ensureSaved(use.messages);
      return await this.outputOf(this.callOf(use), this.#result(use, options));
    } catch (error) {
      this.recorder.fail(error);
      throw error;
    }
  }

  /**
   * With the client's own `onEvent`, the first request only records the call. Here it waits, so the
   * kernel knows from the start that the call has a caller, and notices if the agent dies.
   */
  async #executeAndWatch(
    call: Call & CallKey,
    onEvent: (event: Event) => void,
    signal: AbortSignal | undefined,
  ): Promise<Result> {
    const watching = follow(signal ?? new AbortController().signal);
    try {
      const filter = { sessionId: call.sessionId, callId: call.id };
      const events = await this.kernel.watch({ ...filter, signal: watching.signal });
      const passing = passOn(events, onEvent);
      const reply = await this.kernel.submit(call, { ...this.settings.terms, signal });
      if (!reply.replayed) await passing; // A call that had already ended has no last event.
      return required(reply.result, "result");
    } finally {
      watching.abort();
    }
  }

  async #result(use: ToolUse, { signal, onEvent }: ExecuteOptions): Promise<Result> {
    const { terms, approver, canWatch } = this.settings;
    const call = this.callOf(use);
    const approval = findApproval(use.messages, use.toolCallId);
    try {
      if (approver && approval?.approved) {
        // This is refused if the history's input is not the one that awaits approval.
        const { result } = await this.kernel.submit(call, { ...terms, signal, until: "pause" });
        if (result) return result;
        await decideIfOpen(approver.approve(call, { reason: approval.reason, signal }));
      }
      if (canWatch && onEvent) return await this.#executeAndWatch(call, onEvent, signal);
      return await this.kernel.execute(call, { ...terms, signal });
    } catch (error) {
      if (!signal?.aborted) throw error;
      // After a timeout of this tool alone the run goes on, and the model must learn how far it got.
      const deadline = AbortSignal.timeout(CANCEL_TIMEOUT_MS);
      await this.kernel.cancel(call, { reason: "the caller was interrupted", signal: deadline });
      return await this.kernel.execute(call, { ...terms, signal: deadline });
    }
  }
}

/** Returns false if the call could no longer be decided so, or was never recorded. */
export async function decideIfOpen(deciding: Promise<unknown>): Promise<boolean> {
  try {
    await deciding;
    return true;
  } catch (error) {
    const code = error instanceof RefusedError && error.code;
    if (code === "FAILED_PRECONDITION" || code === "NOT_FOUND") return false;
    throw error;
  }
}

async function passOn(events: Watch, onEvent: (event: Event) => void): Promise<void> {
  try {
    for await (const event of events) {
      if (event.result) return;
      onEvent(event);
    }
  } catch {
    // Missing progress must not cost the caller the result.
  }
}

function parsesTo(text: string, value: unknown): boolean {
  try {
    return sorted(JSON.parse(text)) === sorted(value);
  } catch {
    return false;
  }
}

/** A database may have changed the order of an object's keys. */
function sorted(value: unknown): string {
  return JSON.stringify(value, (_, each) =>
    each && typeof each === "object" && !Array.isArray(each)
      ? Object.fromEntries(Object.entries(each).sort(([a], [b]) => (a < b ? -1 : 1)))
      : each,
  );
}

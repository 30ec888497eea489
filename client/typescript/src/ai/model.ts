// Stands between the SDK and the model for one run.
//
// The SDK has no hook between a model's reply and its tools that can stop the run, and no way to
// start from tool calls that lack results. So the reply is kept here, and saved before the first of
// its calls goes to the kernel. On a resume, the saved reply is given to the SDK in place of asking
// the model. The SDK then treats it like any other, with its own checks, local tools and approvals.

import { gateway, type LanguageModel, type ModelMessage, wrapLanguageModel } from "ai";
import { asGenerated, asMessage, asStream, stampCall, stampStream } from "./replies.js";
import type { Content, Generated, Model } from "./sdk.js";
import { withoutStamps } from "./stamps.js";

export type Save = (messages: ModelMessage[]) => unknown;

export class RecordingModel {
  readonly model: Model;
  /** The latest reply of this run. */
  reply: Content[] = [];
  /** The SDK runs no tool of a reply that was cut off, for example by a limit on its length. */
  isCutOff = false;
  /** The run's signal, which the SDK does not give to `needsApproval`. */
  signal: AbortSignal | undefined;
  #saving: Promise<unknown> | undefined = Promise.resolve();
  #failure: { error: unknown } | undefined;

  constructor(
    model: LanguageModel,
    private readonly save: Save,
    private toReplay: Content[] | undefined,
  ) {
    const provider = globalThis.AI_SDK_DEFAULT_PROVIDER ?? gateway;
    this.model = wrapLanguageModel({
      model: typeof model === "string" ? provider.languageModel(model) : model,
      middleware: {
        transformParams: async ({ params }) => {
          if (this.#failure) throw this.#failure.error;
          this.signal = params.abortSignal;
          return { ...params, prompt: withoutStamps(params.prompt) };
        },
        wrapGenerate: async ({ doGenerate }) => this.#replay() ?? this.#stamp(await doGenerate()),
        wrapStream: async ({ doStream }) => {
          const replayed = this.#replay();
          if (replayed) return { stream: asStream(replayed) };
          const result = await doStream();
          const stamping = stampStream((content, finish) => this.#take(content, finish));
          return { ...result, stream: result.stream.pipeThrough(stamping) };
        },
      },
    });
  }

  /** Saves the latest reply after the messages that led to it, unless that has been done. */
  async ensureSaved(messages: ModelMessage[]): Promise<void> {
    this.#saving ??= (async () => this.save([...messages, asMessage(this.reply)]))();
    await this.#saving;
  }

  /** The SDK shows the model whatever a tool throws. After this, asking the model throws it too. */
  fail(error: unknown): void {
    this.#failure ??= { error };
  }

  #replay(): Generated | undefined {
    if (!this.toReplay) return undefined;
    [this.reply, this.toReplay] = [this.toReplay, undefined];
    return asGenerated(this.reply);
  }

  #stamp(result: Generated): Generated {
    const content = result.content.map((part) =>
      part.type === "tool-call" ? stampCall(part) : part,
    );
    this.#take(content, result.finishReason);
    return { ...result, content };
  }

  #take(content: Content[], finish: Generated["finishReason"] | undefined): void {
    this.reply = content;
    this.isCutOff = finish?.unified !== "stop" && finish?.unified !== "tool-calls";
    this.#saving = undefined;
  }
}

import type { Effect, ToolCall } from "./gen/toolkernel/v1/call_pb.js";
import { KernelService } from "./gen/toolkernel/v1/kernel_pb.js";
import type {
  DeleteSessionResponse,
  GetToolResponse,
  ReloadResponse,
  ToolSwitch,
} from "./gen/toolkernel/v1/operator_pb.js";
import { PlanService, type RunState, type RunSummary } from "./gen/toolkernel/v1/plan_pb.js";
import { type Json, stringifyJson } from "./json.js";
import { required, writeKey } from "./messages.js";
import type { Requester } from "./requester.js";
import type { CallKey, RequestOptions } from "./types.js";

const rpc = KernelService.method;

interface ActionOptions extends RequestOptions {
  /** The person who acts, where one credential serves several. */
  actor?: string;
}

interface ResolveOptions extends ActionOptions {
  /** What the tool would have returned, for a plan to go on from. */
  output?: Json;
  /** How the effect is known. */
  reason?: string;
}

interface SwitchOptions extends ActionOptions {
  /** It switches the tool for every scope, which needs a credential with `all_scopes`. */
  allScopes?: boolean;
}

interface ListRunsOptions extends RequestOptions {
  sessionId?: string;
  states?: RunState[];
  pageSize?: number;
}

/** The part of the client that is for whoever runs the kernel. Most of it needs the role `operate`. */
export abstract class OperatorOperations {
  readonly #requester: Requester;

  /** @internal */
  constructor(requester: Requester) {
    this.#requester = requester;
  }

  /** Records that an ended call whose effect is POSSIBLE did (APPLIED) or did not (NONE) act. */
  async resolve(key: CallKey, effect: Effect, options: ResolveOptions = {}): Promise<ToolCall> {
    const { output, reason, actor, signal } = options;
    const outputJson = output === undefined ? "" : stringifyJson(output);
    const request = { call: writeKey(key), effect, outputJson, reason, actor };
    return required((await this.#requester.unary(rpc.resolve, request, signal)).call, "call");
  }

  /** Denies a tool's new and waiting calls. The model reads the reason. */
  async disableTool(
    toolName: string,
    { signal, ...options }: SwitchOptions & { reason?: string } = {},
  ): Promise<ToolSwitch> {
    const response = await this.#requester.unary(rpc.disableTool, { ...options, toolName }, signal);
    return required(response.switch, "switch");
  }

  /** Undoes `disableTool`. There is no switch if the tool has never been disabled in this way. */
  async enableTool(
    toolName: string,
    { signal, ...options }: SwitchOptions = {},
  ): Promise<ToolSwitch | undefined> {
    return (await this.#requester.unary(rpc.enableTool, { ...options, toolName }, signal)).switch;
  }

  /** Returns a tool's settings, whether it is disabled, and its executor's health. */
  getTool(toolName: string, { signal }: RequestOptions = {}): Promise<GetToolResponse> {
    return this.#requester.unary(rpc.getTool, { toolName }, signal);
  }

  /** Erases a session's inputs, outputs, artifacts, model views and runs, for good. */
  deleteSession(
    sessionId: string,
    { actor, signal }: ActionOptions = {},
  ): Promise<DeleteSessionResponse> {
    return this.#requester.unary(rpc.deleteSession, { sessionId, actor }, signal);
  }

  /** Returns the scopes that a credential with `all_scopes` can give as the client's `scope`. */
  async listScopes({ signal }: RequestOptions = {}): Promise<string[]> {
    const scopes: string[] = [];
    for await (const page of this.#requester.pages(rpc.listScopes, {}, signal)) {
      scopes.push(...page.scopes);
    }
    return scopes;
  }

  /** Gives the runs of plans, newest first, and fetches pages as it needs them. */
  async *listRuns({ signal, ...filter }: ListRunsOptions = {}): AsyncGenerator<RunSummary> {
    for await (const page of this.#requester.pages(PlanService.method.listRuns, filter, signal)) {
      yield* page.runs;
    }
  }

  /** Has one replica take up its config and its tools' code anew. */
  reload({ actor, signal }: ActionOptions = {}): Promise<ReloadResponse> {
    return this.#requester.unary(rpc.reload, { actor }, signal);
  }
}

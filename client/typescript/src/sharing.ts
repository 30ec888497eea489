// Lets the calls that are ready at the same moment share one RPC, ExecuteEach.
//
// A group is sent as soon as the promises that are ready have all run. No timer is involved, so a
// call that stays alone goes to Execute at once.
//
// Sharing must change no answer. So only calls with the same credential share, and each carries its
// own trace. Whenever the shared RPC is refused whole, as by a proxy, each of its calls is
// sent alone and gets the answer that it would have had. So is a call that the server says it cannot
// take, because the connection looks for another replica when an RPC fails that way.

import type { MessageInitShape } from "@bufbuild/protobuf";
import { UnavailableError } from "./errors.js";
import type {
  EachRequestSchema,
  ExecuteEachResponse,
  ExecuteResponse,
} from "./gen/toolkernel/v1/kernel_pb.js";
import { unlessAborted } from "./signals.js";
import { refusalIn } from "./statuses.js";

// Groups stay small, so that a proxy can still spread a burst over replicas.
const MAX_CALLS = 32;
const MAX_TEXT_LENGTH = 8 * 1024;

export type EachRequest = MessageInitShape<typeof EachRequestSchema>;
export type Credential = Record<string, string>;
type Open = (
  requests: EachRequest[],
  credential: Credential,
  signal: AbortSignal,
) => AsyncIterable<ExecuteEachResponse>;

/** With `undefined`, the call must be sent alone. */
type Answer = ExecuteResponse | Error | undefined;

interface Member {
  request: EachRequest;
  answer(answer: Answer): void;
}

class Group {
  readonly waiting = new Set<Member>();
  readonly rpc = new AbortController();
  /** A caller has left without its answer, so the RPC may not end by itself. */
  isAbandoned = false;
}

export class Sharer {
  readonly #gathering = new Map<string, Group>();

  constructor(
    private readonly open: Open,
    private readonly afterPromises: (send: () => void) => void,
  ) {}

  /** Returns `undefined` if the call must be sent alone. */
  async execute(
    request: EachRequest,
    credential: Credential,
    signal: AbortSignal,
  ): Promise<ExecuteResponse | undefined> {
    if (!isSmall(request)) return undefined;
    const group = this.#groupFor(credential);
    const member: Member = { request, answer() {} };
    const answered = new Promise<Answer>((resolve) => {
      member.answer = resolve;
    });
    group.waiting.add(member);
    try {
      const answer = await unlessAborted(answered, signal);
      if (answer instanceof Error) throw answer;
      return answer;
    } finally {
      group.waiting.delete(member);
      member.answer = () => {}; // A slow call of the group must not keep this one's result.
      group.isAbandoned ||= signal.aborted;
      if (group.waiting.size === 0 && group.isAbandoned) group.rpc.abort();
    }
  }

  #groupFor(credential: Credential): Group {
    const key = JSON.stringify(credential);
    const open = this.#gathering.get(key);
    if (open && open.waiting.size < MAX_CALLS && !open.rpc.signal.aborted) return open;
    const group = new Group();
    this.#gathering.set(key, group);
    this.afterPromises(() => {
      if (this.#gathering.get(key) === group) this.#gathering.delete(key);
      void this.#send([...group.waiting], credential, group.rpc.signal);
    });
    return group;
  }

  /** Only a member's first answer counts. */
  async #send(members: Member[], credential: Credential, signal: AbortSignal): Promise<void> {
    const requests = members.map(({ request }) => request);
    try {
      const responses = members.length > 1 ? this.open(requests, credential, signal) : [];
      for await (const { answers } of responses) {
        for (const { index, answer } of answers) {
          const read = answer.case === "error" ? refusalIn(answer.value) : answer.value;
          members[index]?.answer(read);
        }
      }
    } catch (error) {
      if (error instanceof UnavailableError) {
        // Each call gets an error of its own, in which it names itself.
        const { message, cause } = error;
        for (const member of members) member.answer(new UnavailableError(message, { cause }));
      }
    }
    for (const member of members) member.answer(undefined);
  }
}

function isSmall({ request }: EachRequest): boolean {
  const text = [request?.call?.arguments?.value, request?.context?.assistantMessage];
  return text.every((each) => typeof each !== "string" || each.length <= MAX_TEXT_LENGTH);
}

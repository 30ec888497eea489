import { type Event, EventKind } from "./gen/toolkernel/v1/event_pb.js";
import { KernelService } from "./gen/toolkernel/v1/kernel_pb.js";
import type { Requester } from "./requester.js";
import type { Watch, WatchOptions } from "./types.js";

/** A later server may send kinds of event that this client does not know. */
export function isKnown(event: Event): boolean {
  return event.kind !== EventKind.UNSPECIFIED && event.kind in EventKind;
}

export async function openWatch(requester: Requester, options: WatchOptions): Promise<Watch> {
  const { signal, afterSequence, ...filter } = options;
  let sequence = afterSequence ?? (await requester.endOfLog(signal));
  const nextRequest = () => ({ ...filter, afterSequence: sequence });
  return {
    get sequence() {
      return sequence;
    },
    async *[Symbol.asyncIterator]() {
      const { watchEvents } = KernelService.method;
      for await (const response of requester.stream(watchEvents, nextRequest, signal)) {
        for (const event of response.events.filter(isKnown)) {
          signal?.throwIfAborted();
          sequence = event.sequence;
          yield event;
        }
        sequence = response.sequence;
      }
    },
  };
}

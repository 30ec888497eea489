// The entry point for browsers and edge runtimes. Nothing that it imports may import Node's modules.

import { createConnectTransport } from "@connectrpc/connect-web";
import { Client } from "./client.js";
import type { ClientOptions } from "./types.js";

export * from "./common.js";

export interface HttpOptions extends ClientOptions {
  /** The server's HTTP port, such as `http://127.0.0.1:8080`. */
  url: string;
  /** It sends the requests, in place of the global `fetch`. */
  fetch?: typeof fetch;
}

/** Returns a client that reaches the server's HTTP port through `fetch`. */
export function createClient({ url, fetch: send, ...options }: HttpOptions): Client {
  if (!/^(https?:\/\/[^/]|\/)/.test(url)) {
    throw new TypeError(`url must start with http://, https:// or /, and it is "${url}"`);
  }
  const transport = createConnectTransport({ baseUrl: url, useBinaryFormat: true, fetch: send });
  // The runtime owns the connections. A replica that drains closes each one that it refuses on.
  const lease = { transport, async leave() {}, discard() {}, release() {} };
  return new Client({ target: url, acquire: () => lease, close() {} }, options);
}

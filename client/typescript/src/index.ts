// The entry point for Node.

import { GrpcChannels } from "./channels.js";
import { Client } from "./client.js";
import { Dialer, type Tls } from "./dialer.js";
import type { ClientOptions } from "./types.js";

export * from "./common.js";
export type { Tls };

export interface GrpcOptions extends ClientOptions {
  /**
   * `HOST:PORT` or `unix:PATH`, or one for each replica. The default is `$TOOLKERNEL_TARGET`, or
   * else `127.0.0.1:50051`.
   */
  target?: string | readonly string[];
  /** With `true`, it trusts Node's certificate authorities. */
  tls?: boolean | Tls;
}

/** Returns a client that speaks gRPC. Its token defaults to `$TOOLKERNEL_TOKEN`. */
export function createClient(options: GrpcOptions = {}): Client {
  const target = options.target || process.env.TOOLKERNEL_TARGET || "127.0.0.1:50051";
  const dialer = new Dialer([target].flat(), options.tls === true ? {} : options.tls || undefined);
  const token = options.token ?? process.env.TOOLKERNEL_TOKEN;
  return new Client(new GrpcChannels(dialer), { ...options, token });
}

// Opens sockets to a server. Each goes to the next of its addresses, so that connecting again can
// reach another replica.

import dns from "node:dns";
import net from "node:net";
import tls from "node:tls";

const CONNECT_TIMEOUT_MS = 3000;

/** The certificates and the key are PEM text, not paths. */
export interface Tls {
  /** The authorities to trust, in place of Node's. */
  ca?: string | Uint8Array;
  /** A client certificate, which needs its `key`. */
  cert?: string | Uint8Array;
  key?: string | Uint8Array;
  /** The name that the server's certificate must have, if it is not the target's host. */
  serverName?: string;
}

type Address = { host: string; port: number } | { path: string };

export class Dialer {
  readonly target: string;
  /** Requests name this origin, whichever address they go to. */
  readonly origin: string;
  readonly #addresses: Address[];
  readonly #secure: tls.ConnectionOptions | undefined;
  #dialled = 0;

  constructor(targets: readonly string[], security: Tls | undefined) {
    this.#addresses = targets.map(parseAddress);
    const [first] = this.#addresses;
    if (!first) throw new TypeError("target must name at least one address");
    this.target = targets.join(", ");
    this.origin = `${security ? "https" : "http"}://${"path" in first ? "localhost" : targets[0]}`;
    this.#secure = security && secureOptions(security);
  }

  dial(): net.Socket {
    const address = this.#addresses[this.#dialled++ % this.#addresses.length] as Address;
    const options = { ...address, lookup: shuffledLookup };
    // Unlike https, tls.connect sends no server name unless it is given one.
    const servername = "host" in address && !net.isIP(address.host) ? address.host : undefined;
    const socket = this.#secure
      ? tls.connect({ ...options, servername, ...this.#secure })
      : net.connect(options);
    const giveUp = () => socket.destroy(new Error("the connection attempt timed out"));
    const timer = setTimeout(giveUp, CONNECT_TIMEOUT_MS).unref();
    socket.once(this.#secure ? "secureConnect" : "connect", () => clearTimeout(timer));
    return socket;
  }
}

function parseAddress(target: string): Address {
  const path = /^unix:(?:\/\/)?(.+)$/.exec(target)?.[1];
  if (path) return { path };
  const [, name, ipv6, port] = /^(?:([\w.-]+)|\[([\da-f:.]+)\]):(\d+)$/i.exec(target) ?? [];
  const host = name ?? ipv6;
  if (host && Number(port) < 65536) return { host, port: Number(port) };
  throw new TypeError(
    `a target must be HOST:PORT or unix:PATH, not "${target}"; for a URL, import toolkernel/http`,
  );
}

function secureOptions({ ca, cert, key, serverName }: Tls): tls.ConnectionOptions {
  if ((cert === undefined) !== (key === undefined)) {
    throw new TypeError("give both a certificate and its key, or neither");
  }
  const pems = { ca: pem("ca", ca), cert: pem("cert", cert), key: pem("key", key) };
  return {
    secureContext: tls.createSecureContext(pems),
    ALPNProtocols: ["h2"],
    ...(serverName && { servername: serverName }),
  };
}

/** Node ignores a `ca` that is not PEM, and every connection then fails for another reason. */
function pem(name: string, value: string | Uint8Array | undefined): Buffer | undefined {
  if (value === undefined) return undefined;
  const bytes = Buffer.from(value);
  if (bytes.includes("-----BEGIN ")) return bytes;
  throw new TypeError(`tls.${name} must be the contents of a PEM file`);
}

/** A name may have an address for each replica, and the resolver may always give the same order. */
const shuffledLookup: net.LookupFunction = (host, options, callback) => {
  dns.lookup(host, options, (error, found, family) => {
    if (error || typeof found === "string") return callback(error, found, family);
    const start = Math.floor(Math.random() * found.length);
    callback(null, [...found.slice(start), ...found.slice(0, start)]);
  });
};

// JSON that keeps every digit of its integers. Node 20's JSON has no hook for the text of a number,
// so a large integer passes through it as a string with a random prefix.

import { randomHex } from "./ids.js";

/** A JSON value. An integer that a `number` cannot hold exactly is a `bigint`. */
export type Json = null | boolean | number | bigint | string | Json[] | { [key: string]: Json };

const ESCAPE_QUOTE_OR_NUMBER = /\\.|"|-?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?/g;
const LONG_INTEGER = /^-?[1-9]\d{15,}$/;

export function mayHoldLargeInteger(text: string): boolean {
  return /\d{16}/.test(text);
}

/** Like `JSON.parse`, but gives a `bigint` for an integer past `Number.MAX_SAFE_INTEGER`. */
export function parseJson(text: string): Json {
  const rounded = JSON.parse(text);
  if (!mayHoldLargeInteger(text)) return rounded;
  const prefix = randomHex(16);
  let isInString = false;
  const quoted = text.replace(ESCAPE_QUOTE_OR_NUMBER, (token) => {
    if (token === '"') isInString = !isInString;
    const isLarge = !isInString && LONG_INTEGER.test(token) && !Number.isSafeInteger(Number(token));
    return isLarge ? `"${prefix}${token}"` : token;
  });
  return JSON.parse(quoted, (_, value) =>
    typeof value === "string" && value.startsWith(prefix)
      ? BigInt(value.slice(prefix.length))
      : value,
  );
}

/** Like `JSON.stringify`, but writes a `bigint` as a number, and refuses `NaN` and `Infinity`. */
export function stringifyJson(value: unknown): string {
  let prefix = "";
  const text = JSON.stringify(value, function (this: Record<string, unknown>, key, each) {
    if (typeof each === "number" && !Number.isFinite(each)) {
      throw new TypeError(`JSON cannot hold ${each}, which is the value of "${key}"`);
    }
    // Many applications give BigInt a toJSON, which has already made `each` a string.
    if (typeof this[key] !== "bigint") return each;
    prefix ||= randomHex(16);
    return `${prefix}${this[key]}`;
  });
  return prefix ? text.replace(new RegExp(`"${prefix}(-?\\d+)"`, "g"), "$1") : text;
}

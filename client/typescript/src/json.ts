// JSON that keeps the value of every number. Node 20's JSON has no hook for the text of a number,
// so a long one passes through it as a string with a random prefix.

import { randomHex } from "./ids.js";

/** A JSON value. A number that a `number` would change is a `bigint` or an `ExactNumber`. */
export type Json =
  null | boolean | number | bigint | ExactNumber | string | Json[] | { [key: string]: Json };

const ESCAPE_QUOTE_OR_NUMBER = /\\.|"|-?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?/g;
const NUMBER = /^(-?)(0|[1-9]\d*)(?:\.(\d+))?(?:[eE]([+-]?\d+))?$/;
const INTEGER = /^-?\d+$/;
const LONE_SURROGATE = /\p{Surrogate}/gu;

/** A number such as 12345678901234567.89. `Number` gives the nearest double, and `String` all of it. */
export class ExactNumber extends Number {
  readonly text: string;

  constructor(text: string) {
    super(text);
    if (!NUMBER.test(text)) throw new TypeError(`"${text}" is not a number in JSON`);
    this.text = text;
  }

  override toString(): string {
    return this.text;
  }
}

export function mayHoldLongNumber(text: string): boolean {
  return /\d[\d.]{15}|\d[eE][+-]?\d\d/.test(text);
}

/** Like `JSON.parse`, but gives a `bigint` or an `ExactNumber` where that would round. */
export function parseJson(text: string): Json {
  const rounded = JSON.parse(text);
  if (!mayHoldLongNumber(text)) return rounded;
  const prefix = randomHex(16);
  let isInString = false;
  const quoted = text.replace(ESCAPE_QUOTE_OR_NUMBER, (token) => {
    if (token === '"') isInString = !isInString;
    return isInString || token === '"' || fitsANumber(token) ? token : `"${prefix}${token}"`;
  });
  return JSON.parse(quoted, (_, value) => {
    if (typeof value !== "string" || !value.startsWith(prefix)) return value;
    const token = value.slice(prefix.length);
    return INTEGER.test(token) ? BigInt(token) : new ExactNumber(token);
  });
}

/**
 * Like `JSON.stringify`, but writes a `bigint` or an `ExactNumber` as a number. It refuses `NaN`,
 * `Infinity`, and a `number` that would pass for an exact integer though it may have been rounded.
 */
export function stringifyJson(value: unknown): string {
  let prefix = "";
  const text = JSON.stringify(value, function (this: Record<string, unknown>, key, each) {
    if (typeof each === "number" && !Number.isFinite(each)) {
      throw new TypeError(`JSON cannot hold ${each}, which is the value of "${key}"`);
    }
    if (typeof each === "number" && isUnsafeInteger(each)) {
      throw new TypeError(`the value of "${key}" is past 2^53 and may be rounded; pass a bigint`);
    }
    // Many applications give BigInt a toJSON, which has already made `each` a string.
    if (typeof this[key] !== "bigint" && !(this[key] instanceof ExactNumber)) return each;
    prefix ||= randomHex(16);
    return `${prefix}${this[key]}`;
  });
  return prefix ? text.replace(new RegExp(`"${prefix}([^"]+)"`, "g"), "$1") : text;
}

/** UTF-8 would turn a lone surrogate into U+FFFD. As an escape, the server refuses it. */
export function escapeLoneSurrogates(text: string): string {
  return text.replace(LONE_SURROGATE, (unit) => `\\u${unit.charCodeAt(0).toString(16)}`);
}

function fitsANumber(token: string): boolean {
  const number = Number(token);
  if (INTEGER.test(token)) return Number.isSafeInteger(number);
  if (!Number.isFinite(number) || isUnsafeInteger(number)) return false;
  return String(number) === token || normalized(String(number)) === normalized(token);
}

/** From 10^21 up, a `number` is written with an exponent, and so claims no more than it has. */
function isUnsafeInteger(number: number): boolean {
  return Math.abs(number) > Number.MAX_SAFE_INTEGER && Math.abs(number) < 1e21;
}

/** Gives one spelling for each value: its significant digits, and the place of the first. */
function normalized(token: string): string {
  const [, sign, whole = "", fraction = "", exponent = "0"] = NUMBER.exec(token) ?? [];
  const digits = whole + fraction;
  const start = digits.search(/[1-9]/);
  if (start < 0) return "0";
  let end = digits.length;
  while (digits[end - 1] === "0") end -= 1;
  return `${sign}${digits.slice(start, end)}e${Number(exponent) + whole.length - start}`;
}

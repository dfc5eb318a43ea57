// msgpack, minus the ways in which JavaScript would change a message in silence.

import { Decoder, Encoder } from "@msgpack/msgpack";

// The decoder refuses these keys, which are fair names for a label, a category or an arm. Each is read as a stand-in,
// which no name can equal since none holds a NUL, and then defined as an ordinary own property.
const REFUSED = ["__proto__", "constructor", "prototype"];
const STOOD_FOR = new Map(REFUSED.map((key) => [`\0${key}`, key]));
let stoodIn = false;

const encoder = new Encoder();
const decoder = new Decoder({
  keyDecoder: {
    canBeCached: (length) => REFUSED.some((key) => key.length === length),
    decode(bytes, offset, length) {
      const key = Buffer.from(bytes.buffer, bytes.byteOffset + offset, length).toString();
      if (!REFUSED.includes(key)) return key;
      stoodIn = true;
      return `\0${key}`;
    },
  },
});

const isPlain = (value) => [Object.prototype, null].includes(Object.getPrototypeOf(value));

function restore(value) {
  if (Array.isArray(value)) return value.map(restore);
  if (value === null || typeof value !== "object" || !isPlain(value)) return value;
  return Object.fromEntries(Object.entries(value).map(([key, item]) => [STOOD_FOR.get(key) ?? key, restore(item)]));
}

export function decode(frame) {
  stoodIn = false;
  const message = decoder.decode(frame);
  return stoodIn ? restore(message) : message;
}

/** A Buffer, since zeromq would send any other Uint8Array as its text. */
export const encode = (value) => Buffer.from(encoder.encodeSharedRef(value));

export const header = (op, fields) => encode({ ...fields, v: 1, op });

/** A number where that is exact, else the digits, which as a label mean the same. */
export const fromBigInt = (value) => (Number.isSafeInteger(Number(value)) ? Number(value) : String(value));

/** Part of a request. msgpack would send a Map or a Set as {}, and an empty `where` picks every key. */
export function checked(value) {
  if (typeof value === "bigint") return fromBigInt(value);
  if (typeof value === "string" && !value.isWellFormed()) throw new TypeError("text in a request has a lone surrogate");
  if (value === null || typeof value !== "object" || value instanceof Uint8Array || value instanceof Date) return value;
  if (Array.isArray(value)) return value.map(checked);
  if (!isPlain(value))
    throw new TypeError(`a request takes plain objects and arrays, not a ${value.constructor?.name}`);
  return Object.fromEntries(Object.entries(value).map(([name, item]) => [checked(name), checked(item)]));
}

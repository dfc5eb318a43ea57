// msgpack, minus the ways in which JavaScript would change a message in silence.

import { Decoder, Encoder } from "@msgpack/msgpack";

// The decoder refuses the key __proto__, which is a fair name for a label, a category or an arm.
// It is read as a symbol, and then defined as an ordinary property.
const PROTO = Buffer.from("__proto__");
const STAND_IN = Symbol("__proto__");
let stoodIn = false;

const encoder = new Encoder();
const decoder = new Decoder({
  mapKeyConverter: (key) => key,
  keyDecoder: {
    canBeCached: (length) => length === PROTO.length,
    decode(bytes, offset, length) {
      const key = Buffer.from(bytes.buffer, bytes.byteOffset + offset, length);
      if (!key.equals(PROTO)) return key.toString();
      stoodIn = true;
      return STAND_IN;
    },
  },
});

const isPlain = (value) => [Object.prototype, null].includes(Object.getPrototypeOf(value));

function restore(value) {
  if (Array.isArray(value)) return value.map(restore);
  if (value === null || typeof value !== "object" || !isPlain(value)) return value;
  const entry = (key) => [key === STAND_IN ? "__proto__" : key, restore(value[key])];
  return Object.fromEntries(Reflect.ownKeys(value).map(entry));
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

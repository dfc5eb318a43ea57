// CURVE keys, from the files that `updater keygen` writes.

import { createPrivateKey, createPublicKey } from "node:crypto";
import { readFileSync } from "node:fs";

import { UpdaterError } from "./errors.js";

const Z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#";
const X25519_PKCS8_PREFIX = Buffer.from("302e020100300506032b656e04220420", "hex");

/** The options that make a socket speak CURVE. */
export function curveOptions({ key, serverKey, ...others }) {
  // Callers pass whatever options they have not taken themselves, so a misspelt one ends up here.
  for (const name of Object.keys(others)) throw new TypeError(`unknown option ${name}`);
  if (key === undefined && serverKey === undefined) return {};
  if (!key || !serverKey)
    throw new TypeError("give both key, this client's .key file, and serverKey, the daemon's .pub file");
  const secret = readKey(key, "secret", ".key");
  return {
    curveSecretKey: secret,
    curvePublicKey: publicKey(secret),
    curveServerKey: readKey(serverKey, "public", ".pub"),
  };
}

function readKey(path, kind, suffix) {
  const [word, key = ""] = readFileSync(path, "utf8").trim().split(/\s+/);
  if (word === kind && key.length === 40 && [...key].every((digit) => Z85.includes(digit))) return key;
  throw new UpdaterError("bad_key", `${path} holds no ${kind} key; give the ${suffix} file from \`updater keygen\``);
}

/** zeromq needs it, and has no binding for zmq_curve_public. */
function publicKey(secret) {
  const key = createPrivateKey({
    key: Buffer.concat([X25519_PKCS8_PREFIX, fromZ85(secret)]),
    format: "der",
    type: "pkcs8",
  });
  return toZ85(Buffer.from(createPublicKey(key).export({ format: "jwk" }).x, "base64url"));
}

function fromZ85(text) {
  const bytes = Buffer.alloc(32);
  text.match(/.{5}/g).forEach((digits, word) => {
    const number = [...digits].reduce((sum, digit) => sum * 85 + Z85.indexOf(digit), 0);
    bytes.writeUInt32BE(number, 4 * word);
  });
  return bytes;
}

function toZ85(bytes) {
  const digit = (_, i) => Z85[Math.floor(bytes.readUInt32BE(4 * Math.floor(i / 5)) / 85 ** (4 - (i % 5))) % 85];
  return Array.from({ length: 40 }, digit).join("");
}

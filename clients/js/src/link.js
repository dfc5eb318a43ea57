// One DEALER socket, and the loop that listens to it.
//
// - A pending receive, or a socket monitor, keeps Node running and cannot be unref'd. So there is
//   no monitor, and the loop runs only while its owner waits for something.
// - The socket is opened when it is needed and closed when idle, so a client that is never closed holds none.
// - Nothing queues for a peer that is away: `send` says no instead.
// - A connection that swallows messages is replaced. The patience doubles, so a slow peer is heard in the end.
// - So is a socket that stays unconnected: after most failed handshakes, ZeroMQ never tries again.
//
// The owner has `isWaiting`, `holdsProcess`, `hear(message)` and `tick()`. It may have `rest(link)`, its last chance
// to send before an idle socket is closed.

import { setTimeout as sleep } from "node:timers/promises";

import { Dealer } from "zeromq";

import { decode } from "./codec.js";
import { UpdaterError } from "./errors.js";
import * as limits from "./limits.js";

const socketsTo = new Map(); // how many are open in this process, by address
const soundAddresses = new Set();

export function connect(Kind, address, options) {
  const patience = { connectTimeout: limits.SILENCE_MS, handshakeInterval: limits.SILENCE_MS };
  const socket = new Kind({ linger: 0, ipv6: String(address).includes("["), ...patience, ...options });
  try {
    socket.connect(address);
  } catch (cause) {
    socket.close();
    throw new UpdaterError("bad_address", `cannot connect to ${address}; an address is like tcp://127.0.0.1:7401`, {
      cause,
    });
  }
  return socket;
}

/** The next message's frames; nothing if the socket's timeout passes or it is closed meanwhile. */
export async function receive(socket) {
  try {
    return await socket.receive();
  } catch (error) {
    if (error.code !== "EAGAIN" && !socket.closed) throw error;
  }
}

export class Link {
  #socket;
  #curve;
  #owner;
  #isListening = false;
  #isClosed = false;
  #restTimer;
  #connectedAt = 0; // or opened
  #unansweredSince = Infinity;
  #patience = limits.SILENCE_MS;

  constructor(address, curve, owner) {
    this.address = address;
    this.#curve = curve;
    this.#owner = owner;
    if (!soundAddresses.has(address)) connect(Dealer, address, curve).close(); // throws if it is no address
    soundAddresses.add(address);
  }

  get isConnected() {
    return this.#socket?.writable ?? false; // with `immediate` and no high-water mark, these are the same
  }

  /** False if there is no connection. True promises nothing. */
  send(frames) {
    if (!this.isConnected) return false;
    this.#socket.send(frames).catch(() => {}); // lost like any other message, and sent again like one
    this.#unansweredSince = Math.min(this.#unansweredSince, performance.now());
    return true;
  }

  replaceIfSilent() {
    if (performance.now() - this.#unansweredSince < this.#patience) return false;
    this.#patience = Math.min(2 * this.#patience, limits.LONGEST_SILENCE_MS);
    this.#hangUp();
    return true;
  }

  async listen() {
    if (this.#isListening) return;
    this.#isListening = true;
    clearTimeout(this.#restTimer);
    while (this.#owner.isWaiting && !this.#isClosed) {
      this.#dial();
      if (this.#socket && this.#owner.holdsProcess) await this.#hearNext();
      else await sleep(limits.POLL_MS, undefined, { ref: this.#owner.holdsProcess });
      // After a stall of the event loop, replies that are waiting must not be taken for silence.
      while (this.#socket?.readable) await this.#hearNext();
      this.#owner.tick();
    }
    this.#isListening = false;
    const isCrowded = socketsTo.get(this.address) > limits.SOCKETS / 2;
    if (this.#socket) this.#restTimer = setTimeout(() => this.#rest(), isCrowded ? 0 : limits.REST_MS).unref();
  }

  close(lingerMs = 0) {
    this.#isClosed = true;
    clearTimeout(this.#restTimer);
    this.#hangUp(lingerMs);
  }

  /** If too many sockets are open, it waits its turn. */
  #dial() {
    const now = performance.now();
    if (this.isConnected) this.#connectedAt = now;
    if (now - this.#connectedAt > limits.SILENCE_MS) this.#hangUp();
    const open = socketsTo.get(this.address) ?? 0;
    if (this.#socket || open >= limits.SOCKETS) return;
    const options = { immediate: true, sendHighWaterMark: 0, sendTimeout: 0, ...this.#curve };
    try {
      this.#socket = connect(Dealer, this.address, options);
    } catch {
      return; // the process is out of descriptors, which must not end it
    }
    socketsTo.set(this.address, open + 1);
    this.#connectedAt = now;
  }

  #hangUp(lingerMs = 0) {
    if (!this.#socket) return;
    this.#socket.linger = lingerMs;
    this.#socket.close();
    this.#socket = undefined;
    this.#unansweredSince = Infinity;
    socketsTo.set(this.address, socketsTo.get(this.address) - 1);
  }

  #rest() {
    this.#owner.rest?.(this);
    this.#hangUp(limits.BYE_MS);
  }

  async #hearNext() {
    const isAboutToConnect = !this.isConnected && performance.now() - this.#connectedAt < limits.CONNECT_MS;
    this.#socket.receiveTimeout = isAboutToConnect ? limits.CONNECT_POLL_MS : limits.POLL_MS;
    const message = read(await receive(this.#socket));
    if (!message) return;
    this.#unansweredSince = Infinity;
    this.#patience = limits.SILENCE_MS;
    this.#owner.hear(message);
  }
}

/** Nothing if it is not msgpack: another service may have the port, and a throw here would end the process. */
function read(frames) {
  try {
    return frames && decode(frames[0]);
  } catch {
    return undefined;
  }
}

// One DEALER socket, and the loop that listens to it.
//
// - A pending receive, or a socket monitor, keeps Node running and cannot be unref'd. So there is
//   no monitor, and the loop runs only while its owner waits for something.
// - Nothing queues for a peer that is away: `send` says no instead.
// - A connection that swallows messages is replaced. The patience doubles, so a slow peer is heard in the end.
//
// The owner has `isWaiting`, `holdsProcess`, `hear(message)` and `tick()`.

import { setTimeout as sleep } from "node:timers/promises";

import { Dealer } from "zeromq";

import { decode } from "./codec.js";
import { UpdaterError } from "./errors.js";
import { CONNECT_POLL_MS, LONGEST_SILENCE_MS, POLL_MS, SILENCE_MS } from "./limits.js";

export function connect(Kind, address, options) {
  const patience = { connectTimeout: SILENCE_MS, handshakeInterval: SILENCE_MS };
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
  #unansweredSince = Infinity;
  #patience = SILENCE_MS;

  constructor(address, curve, owner) {
    this.address = address;
    this.#curve = curve;
    this.#owner = owner;
    this.#open();
  }

  get isConnected() {
    return this.#socket.writable; // with `immediate` and no high-water mark, these are the same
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
    this.#patience = Math.min(2 * this.#patience, LONGEST_SILENCE_MS);
    this.#socket.close();
    this.#open();
    return true;
  }

  async listen() {
    if (this.#isListening) return;
    this.#isListening = true;
    while (this.#owner.isWaiting && !this.#socket.closed) {
      if (this.#owner.holdsProcess) await this.#hearNext();
      else await sleep(POLL_MS, undefined, { ref: false });
      // After a stall of the event loop, replies that are waiting must not be taken for silence.
      while (this.#socket.readable) await this.#hearNext();
      this.#owner.tick();
    }
    this.#isListening = false;
  }

  close(lingerMs = 0) {
    if (this.#socket.closed) return;
    this.#socket.linger = lingerMs;
    this.#socket.close();
  }

  #open() {
    this.#socket = connect(Dealer, this.address, {
      immediate: true,
      sendHighWaterMark: 0,
      sendTimeout: 0,
      ...this.#curve,
    });
    this.#unansweredSince = Infinity;
  }

  async #hearNext() {
    this.#socket.receiveTimeout = this.isConnected ? POLL_MS : CONNECT_POLL_MS;
    const frames = await receive(this.#socket);
    if (!frames) return;
    this.#unansweredSince = Infinity;
    this.#patience = SILENCE_MS;
    this.#owner.hear(decode(frames[0]));
  }
}

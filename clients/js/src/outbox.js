// The messages that are not acknowledged yet, oldest first. The first has the sequence `acknowledged + 1`.

import { MESSAGE_OVERHEAD_BYTES, WINDOW_BYTES, WINDOW_MESSAGES } from "./limits.js";

const size = ({ body }) => body.length + MESSAGE_OVERHEAD_BYTES;

export class Outbox {
  acknowledged = 0;
  underWay = 0; // how many of the first were sent since the last greeting
  added = 0; // messages, over all ids
  bytes = 0;
  events = 0;
  #messages = [];
  #everSent = 0; // how many of the first were ever sent under this id
  #bytesUnderWay = 0;

  get isEmpty() {
    return this.#messages.length === 0;
  }

  get settled() {
    return this.added - this.#messages.length;
  }

  /** The message to send now, if there is one and the window has room. */
  get next() {
    if (this.underWay < WINDOW_MESSAGES && this.#bytesUnderWay < WINDOW_BYTES) return this.#messages[this.underWay];
  }

  get nextSequence() {
    return this.acknowledged + this.underWay + 1;
  }

  add(message) {
    this.#messages.push(message);
    this.added++;
    this.bytes += size(message);
    this.events += message.count;
  }

  markSent() {
    this.#bytesUnderWay += size(this.#messages[this.underWay++]);
    this.#everSent = Math.max(this.#everSent, this.underWay);
  }

  rewind() {
    this.underWay = this.#bytesUnderWay = 0;
  }

  /** True if that was news. */
  acknowledge(sequence) {
    if (sequence <= this.acknowledged) return false;
    this.#remove(sequence - this.acknowledged);
    this.acknowledged = sequence;
    return true;
  }

  /** Gives up what was ever sent and numbers the rest from 1. Returns the number of events given up. */
  startOver() {
    const before = this.events;
    this.#remove(this.#everSent);
    this.acknowledged = 0;
    return before - this.events;
  }

  #remove(count) {
    for (const message of this.#messages.splice(0, count)) {
      this.bytes -= size(message);
      this.events -= message.count;
      this.#everSent--;
      if (this.underWay === 0) continue;
      this.underWay--;
      this.#bytesUnderWay -= size(message);
    }
  }
}

// A client's events, from `observe` until they are on disk or reported as lost.
//
// Nothing here refers to the client, so one that is never closed can be collected. Timers keep a delivery alive
// for as long as it has work.

import { performance } from "node:perf_hooks"; // the global is a getter, which observe would pay for

import { Batch } from "./batch.js";
import { UpdaterError } from "./errors.js";
import * as limits from "./limits.js";
import { Losses } from "./losses.js";
import { Producer } from "./producer.js";

const BUFFER_FULL = "the client's buffer is full; await flush() now and then, or raise bufferBytes";
const TOO_MANY_FIELDS = `an event may have at most ${limits.EVENT_FIELDS} fields`;

const unclosed = new Set(); // of weak references
process.on("exit", () => unclosed.forEach((reference) => reference.deref()?.giveUp("exiting")));

const collected = new FinalizationRegistry((reference) => {
  const delivery = reference.deref();
  if (delivery) delivery.abandon();
  else unclosed.delete(reference);
});

export class Delivery {
  #batches = new Map();
  #timer;
  #producer;
  #losses;
  #settings;
  #reference = new WeakRef(this);

  constructor(client, address, curve, settings) {
    this.#settings = settings;
    // Through this closure the producer's timers keep the delivery alive, so that unsent events are still reported.
    this.#losses = new Losses((error) => this.#settings.onError(error));
    this.#producer = new Producer(address, curve, this.#losses, settings.linger);
    unclosed.add(this.#reference);
    collected.register(client, this.#reference);
  }

  get lost() {
    return { ...this.#losses.totals };
  }

  add(stream, value, fields) {
    if (Object.keys(fields).length > limits.EVENT_FIELDS) return this.#refuse("too_many_fields", TOO_MANY_FIELDS);
    if (this.#producer.outbox.bytes > this.#settings.bufferBytes) return this.#refuse("buffer_full", BUFFER_FULL);
    const batch = this.#batchFor(stream);
    batch.add(value, fields);
    if (batch.isFull) this.#seal(batch);
    return true;
  }

  async flush(timeoutMs) {
    this.#sealAll();
    await this.#producer.flush(timeoutMs);
    this.#losses.throwAny();
  }

  close() {
    unclosed.delete(this.#reference);
    this.#producer.close();
    this.#losses.report();
  }

  /** Closes at once, and reports what that cuts off. */
  giveUp(occasion) {
    this.#sealAll();
    if (this.#producer.isWaiting)
      this.#settings.onError(new UpdaterError("unsent", `${occasion} with ${this.#producer.backlog}`));
    this.close();
  }

  /** The client has been collected. Its events go on being sent until `timeout` passes without progress. */
  abandon(settledBefore = -1) {
    this.#sealAll();
    const { settled, isEmpty } = this.#producer.outbox;
    if (isEmpty || settled === settledBefore) return this.giveUp("a client that was never closed ends");
    setTimeout(() => this.abandon(settled), Math.min(this.#settings.timeout, limits.LONGEST_TIMER_MS)).unref();
  }

  #refuse(reason, example) {
    this.#losses.reject(reason, 1, example);
    return false;
  }

  #batchFor(stream) {
    const now = performance.now();
    let batch = this.#batches.get(stream);
    if (batch !== undefined && now - batch.observed < limits.BATCH_SPAN_MS) return batch;
    if (typeof stream !== "string" || stream.length > limits.TEXT_UNITS || !stream.isWellFormed()) {
      throw new TypeError("the first argument must be the name of a stream");
    }
    if (batch !== undefined || this.#batches.size >= limits.OPEN_BATCHES) this.#sealAll();
    this.#batches.set(stream, (batch = new Batch(stream, now)));
    // Through an outage, fewer and larger messages make the buffer last.
    const isHeldUp = this.#producer.isGreeting && this.#producer.isWaiting;
    this.#timer ??= setTimeout(() => this.#sealAll(), isHeldUp ? limits.BATCH_SPAN_MS : limits.BATCH_MS);
    return batch;
  }

  #seal(batch) {
    this.#batches.delete(batch.stream);
    this.#producer.add(batch.toMessage());
  }

  #sealAll() {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    for (const batch of this.#batches.values()) this.#seal(batch);
  }
}

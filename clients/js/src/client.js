// The public client. index.d.ts describes each method.

import { performance } from "node:perf_hooks"; // the global is a getter, which observe would pay for

import { Batch } from "./batch.js";
import { checkAmount } from "./deadline.js";
import { closed, UpdaterError } from "./errors.js";
import { curveOptions } from "./keys.js";
import * as limits from "./limits.js";
import { Losses } from "./losses.js";
import { Producer } from "./producer.js";
import { Requester } from "./requester.js";
import { readSummary } from "./rows.js";

const BUFFER_FULL = "the client's buffer is full; await flush() now and then, or raise bufferBytes";
const TOO_MANY_FIELDS = `an event may have at most ${limits.EVENT_FIELDS} fields`;

const atExit = new Set();
process.on("exit", () => atExit.forEach((finish) => finish()));

export class Client {
  #batches = new Map();
  #timer;
  #closing;
  #producer;
  #requester;
  #losses;
  #settings;

  constructor(address = "tcp://127.0.0.1:7401", options = {}) {
    const {
      timeout = limits.TIMEOUT_MS,
      linger = limits.LINGER_MS,
      bufferBytes = limits.BUFFER_BYTES,
      onError = (error) => console.error("updater: %s", error.message),
      ...keys
    } = options;
    for (const [name, amount] of Object.entries({ timeout, linger, bufferBytes })) checkAmount(name, amount);
    if (typeof onError !== "function") throw new TypeError("onError must be a function");
    const curve = curveOptions(keys);
    this.#settings = { timeout, bufferBytes, onError };
    this.#losses = new Losses(onError);
    this.#producer = new Producer(address, curve, this.#losses, linger);
    this.#requester = new Requester(address, curve);
    atExit.add(this.#exit);
  }

  observe(stream, value, fields) {
    if (this.#closing) throw closed();
    if (fields !== undefined && typeof fields !== "object")
      throw new TypeError('fields must be an object, such as { variant: "B" }');
    const own = { ...fields }; // read first, so that a getter that throws leaves no half of an event behind
    if (Object.keys(own).length > limits.EVENT_FIELDS) return this.#refuse("too_many_fields", TOO_MANY_FIELDS);
    if (this.#producer.outbox.bytes > this.#settings.bufferBytes) return this.#refuse("buffer_full", BUFFER_FULL);
    const batch = this.#batchFor(stream);
    batch.add(value, own);
    if (batch.isFull) this.#seal(batch);
    return true;
  }

  async flush({ timeout = this.#settings.timeout } = {}) {
    this.#sealAll();
    await this.#producer.flush(timeout);
    this.#losses.throwAny();
  }

  async summary(stream, { timeout, ...query } = {}) {
    return readSummary((op, fields) => this.request(op, fields, { timeout }), { ...query, stream });
  }

  async series(stream, step, { timeout, ...query } = {}) {
    return readSummary((op, fields) => this.request(op, fields, { timeout }), { ...query, stream, step }, "series");
  }

  async alerts({ timeout, ...span } = {}) {
    return this.request("alerts", span, { timeout });
  }

  async status(options) {
    return this.request("status", {}, options);
  }

  async explain(name, { timeout, ...query } = {}) {
    return this.request("explain", { ...query, name }, { timeout });
  }

  async stop(name, where, options) {
    await this.flush(options); // What this client has observed belongs in the final result.
    return this.request("stop", { name, where }, options);
  }

  async request(op, fields = {}, { timeout = this.#settings.timeout } = {}) {
    return this.#requester.request(op, fields, timeout);
  }

  close(options) {
    return (this.#closing ??= this.flush(options).finally(() => this.#release()));
  }

  [Symbol.asyncDispose]() {
    return this.close();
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

  #release() {
    atExit.delete(this.#exit);
    this.#producer.close();
    this.#requester.close();
    this.#losses.report();
  }

  #exit = () => {
    this.#sealAll();
    if (this.#producer.isWaiting)
      this.#settings.onError(new UpdaterError("unsent", `exiting with ${this.#producer.backlog}`));
    this.#release();
  };
}

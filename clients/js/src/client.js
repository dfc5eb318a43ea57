// The public client. index.d.ts describes each method.

import { checkAmount } from "./deadline.js";
import { Delivery } from "./delivery.js";
import { closed } from "./errors.js";
import { curveOptions } from "./keys.js";
import * as limits from "./limits.js";
import { Requester } from "./requester.js";
import { readSummary } from "./rows.js";

// Not a closure in the constructor, where it could keep the client from being collected.
const printError = (error) => console.error("updater: %s", error.message);

export class Client {
  #closing;
  #delivery;
  #requester;
  #settings;

  constructor(address = "tcp://127.0.0.1:7401", options = {}) {
    const {
      timeout = limits.TIMEOUT_MS,
      linger = limits.LINGER_MS,
      bufferBytes = limits.BUFFER_BYTES,
      onError = printError,
      ...keys
    } = options;
    for (const [name, amount] of Object.entries({ timeout, linger, bufferBytes })) checkAmount(name, amount);
    if (typeof onError !== "function") throw new TypeError("onError must be a function");
    const curve = curveOptions(keys);
    this.#settings = { timeout };
    this.#delivery = new Delivery(this, address, curve, { timeout, linger, bufferBytes, onError });
    this.#requester = new Requester(address, curve);
  }

  get lost() {
    return this.#delivery.lost;
  }

  observe(stream, value, fields) {
    if (this.#closing) throw closed();
    if (fields !== undefined && typeof fields !== "object")
      throw new TypeError('fields must be an object, such as { variant: "B" }');
    const own = { ...fields }; // read first, so that a getter that throws leaves no half of an event behind
    return this.#delivery.add(stream, value, own);
  }

  async flush({ timeout = this.#settings.timeout } = {}) {
    await this.#delivery.flush(timeout);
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

  #release() {
    this.#requester.close();
    this.#delivery.close();
  }
}

// Events that did not count, or may not have. The next flush throws them, once.
// What no flush has taken within REPORT_MS also goes to `onError`, so a program that never flushes still hears.

import { InDoubt, Rejected } from "./errors.js";
import { REPORT_MS } from "./limits.js";

class Tally {
  inDoubt = 0;
  reasons = {};

  reject(reason, count, example) {
    (this.reasons[reason] ??= { count: 0, example }).count += count;
  }

  toError() {
    const rejected = Object.keys(this.reasons).length > 0 ? new Rejected(this.reasons) : undefined;
    return this.inDoubt > 0 ? new InDoubt(this.inDoubt, rejected) : rejected;
  }
}

export class Losses {
  totals = {};
  #unflushed = new Tally();
  #unreported = new Tally();
  #onError;
  #timer;

  constructor(onError) {
    this.#onError = onError;
  }

  reject(reason, count, example) {
    this.count(reason, count);
    for (const tally of this.#tallies()) tally.reject(reason, count, example);
  }

  doubt(count) {
    this.count("in_doubt", count);
    for (const tally of this.#tallies()) tally.inDoubt += count;
  }

  /** Adds to the totals, and reports nothing. */
  count(reason, count) {
    if (count > 0) this.totals[reason] = (this.totals[reason] ?? 0) + count;
  }

  throwAny() {
    const error = this.#unflushed.toError();
    this.#unflushed = new Tally();
    this.#unreported = new Tally();
    if (error) throw error;
  }

  report() {
    const error = this.#unreported.toError();
    this.#unreported = new Tally();
    clearTimeout(this.#timer);
    this.#timer = undefined;
    if (error) this.#onError(error);
  }

  #tallies() {
    this.#timer ??= setTimeout(() => this.report(), REPORT_MS).unref();
    return [this.#unflushed, this.#unreported];
  }
}

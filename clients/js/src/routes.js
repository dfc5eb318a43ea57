// Where events go: to the daemon, or to one of a cluster's workers.

import { randomInt } from "node:crypto";

import { Link } from "./link.js";

export class Routes {
  #open;
  #worker;
  #workers = [];
  #direct = new Set();
  #turn = randomInt(2 ** 30); // spreads clients over the workers
  #failures = 0; // in a row

  constructor(address, curve, owner) {
    this.#open = (to) => new Link(to, curve, owner);
    this.daemon = this.#open(address);
  }

  /** From a welcome, when nothing is under way. */
  learn({ workers, direct }) {
    this.#workers = workers ?? [];
    this.#direct = new Set(direct);
    // Once every worker has failed in turn, the daemon takes the events itself.
    const address = this.#failures < this.#workers.length ? this.#workers[this.#turn % this.#workers.length] : undefined;
    if (address === this.#worker?.address) return;
    this.#leaveWorker();
    if (address) this.#worker = this.#open(address);
  }

  linkFor(stream) {
    return this.#worker && !this.#direct.has(stream) ? this.#worker : this.daemon;
  }

  failed() {
    if (!this.#worker) return;
    this.#leaveWorker();
    this.#turn++;
    this.#failures++;
  }

  succeeded() {
    this.#failures = 0;
  }

  listen() {
    this.daemon.listen();
    this.#worker?.listen();
  }

  close(lingerMs) {
    this.#leaveWorker();
    this.daemon.close(lingerMs);
  }

  #leaveWorker() {
    this.#worker?.close();
    this.#worker = undefined;
  }
}

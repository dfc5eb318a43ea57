// Where events go: to the daemon, or to one of a cluster's workers.

import { randomInt } from "node:crypto";

import { SEEK_WORKERS_MS, SHUN_WORKERS_MS, WORKER_TRIES } from "./limits.js";
import { Link } from "./link.js";

export class Routes {
  #open;
  #worker;
  #workers = [];
  #direct = new Set();
  #turn = randomInt(2 ** 30); // spreads clients over the workers
  #failures = 0; // in a row
  #failedAt = 0;
  #seekAt = Infinity;

  constructor(address, curve, owner) {
    this.#open = (to) => new Link(to, curve, owner);
    this.daemon = this.#open(address);
  }

  /** In a cluster, but with no worker for a while: a new welcome may name one. */
  get wantsWelcome() {
    return !this.#worker && performance.now() > this.#seekAt;
  }

  /** From a welcome, when nothing is under way. */
  learn({ workers, direct }) {
    const now = performance.now();
    this.#seekAt = workers ? now + SEEK_WORKERS_MS : Infinity;
    if (now - this.#failedAt > SHUN_WORKERS_MS) this.#failures = 0;
    this.#workers = workers ?? [];
    this.#direct = new Set(direct);
    // Once a few workers have failed in turn, the daemon takes the events itself.
    const address = this.#failures < WORKER_TRIES ? this.#workers[this.#turn % this.#workers.length] : undefined;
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
    this.#failedAt = performance.now();
  }

  succeeded(link) {
    if (link === this.#worker) this.#failures = 0;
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

// Gets each message counted exactly once, by the rules under "Acknowledged events" in docs/protocol.md.
//
// - It is either greeting or sending. Any trouble leads back to greeting, and a welcome says where to go on.
// - Nobody listens while it is idle, so it greets after every pause. Events for a daemon that was
//   wiped meanwhile are then never sent under the old id, and are not in doubt.
// - It keeps the process running while messages wait, until `lingerMs` pass without progress.

import { randomUUID } from "node:crypto";

import { header } from "./codec.js";
import { waitAmong } from "./deadline.js";
import { events, silence, TimeoutError, UpdaterError } from "./errors.js";
import { BYE_MS, GREET_MS, IDLE_MS } from "./limits.js";
import { Outbox } from "./outbox.js";
import { Routes } from "./routes.js";

export class Producer {
  outbox = new Outbox();
  isGreeting = true;
  #routes;
  #losses;
  #lingerMs;
  #flushes = new Set();
  #id = null;
  #greeting = randomUUID();
  #rejected = new Map(); // the highest count seen for each reason, under this id
  #destination;
  #refusal; // the daemon's last error, until there is progress
  #helloDue = 0;
  #heardAt = 0;
  #holdUntil = 0;

  constructor(address, curve, losses, lingerMs) {
    this.#routes = new Routes(address, curve, this);
    this.#losses = losses;
    this.#lingerMs = lingerMs;
  }

  get isWaiting() {
    return !this.outbox.isEmpty;
  }

  get holdsProcess() {
    return this.#flushes.size > 0 || performance.now() < this.#holdUntil;
  }

  /** What waits, and why. */
  get backlog() {
    return `${events(this.outbox.events)} not acknowledged: ${this.#refusal?.message ?? silence(this.#routes.daemon.address)}`;
  }

  add(message) {
    if (this.outbox.isEmpty) {
      const now = performance.now();
      if (now - this.#heardAt > IDLE_MS || this.#routes.wantsWelcome) this.#greet();
      this.#holdUntil = now + this.#lingerMs;
    }
    this.outbox.add(message);
    this.#send();
    this.#routes.listen();
  }

  /** Waits for the messages added so far. */
  async flush(timeoutMs) {
    if (this.outbox.isEmpty) return;
    await waitAmong(this.#flushes, { until: this.outbox.added }, timeoutMs, () => new TimeoutError(this.backlog));
  }

  hear(reply) {
    if (reply.op === "error") return this.#refused(new UpdaterError(reply.code, reply.message));
    if (reply.op === "welcome" && this.#id === null && reply.greeting === this.#greeting) this.#id = reply.producer;
    if (this.#id === null || reply.producer !== this.#id) return;
    this.#heardAt = performance.now();
    if (reply.op === "ack" || reply.op === "welcome") this.#acknowledge(reply);
    if (reply.op === "welcome" && this.isGreeting) this.#resume(reply);
    if (reply.op === "gap") this.#fail();
    if (reply.op === "unknown") this.#startOver();
    for (const flush of this.#flushes) if (flush.until <= this.outbox.settled) flush.resolve();
  }

  tick() {
    if (!this.isWaiting) return;
    const isLost = this.outbox.underWay > 0 && !this.#destination.isConnected;
    if (isLost || performance.now() - this.#heardAt > GREET_MS) this.#fail();
    if (this.#routes.wantsWelcome) this.#greet();
    const { daemon } = this.#routes;
    if (this.isGreeting && (daemon.replaceIfSilent() || !daemon.isConnected)) this.#helloDue = 0;
    this.#send();
  }

  /** The daemon would keep the id for days, and nobody may ever close this client. */
  rest(link) {
    if (link === this.#routes.daemon && this.#sayBye()) this.#startOver();
  }

  close() {
    this.#routes.close(this.#sayBye() ? BYE_MS : 0);
    this.#rejectFlushes(new UpdaterError("closed", `closed with ${this.backlog}`));
    this.#losses.count("in_doubt", this.outbox.startOver());
    this.#losses.count("unsent", this.outbox.events);
    this.outbox = new Outbox();
  }

  #sayBye() {
    return this.#id !== null && this.outbox.isEmpty && this.#routes.daemon.send(header("bye", { producer: this.#id }));
  }

  #send() {
    const { outbox } = this;
    const now = performance.now();
    if (this.isGreeting) {
      if (now < this.#helloDue) return;
      const hello = header("hello", {
        greeting: this.#greeting,
        producer: this.#id,
        acknowledged: outbox.acknowledged,
      });
      if (this.#routes.daemon.send(hello)) this.#helloDue = now + GREET_MS;
      return;
    }
    while (outbox.next) {
      const { stream, count, observed, body } = outbox.next;
      const link = this.#routes.linkFor(stream);
      if (link !== this.#destination && outbox.underWay > 0) return;
      const age = (now - observed) / 1000;
      const fields = { producer: this.#id, sequence: outbox.nextSequence, stream, count, age, columns: true };
      // A worker may still be connecting, and gets GREET_MS for that. The daemon was connected, so it has been lost.
      if (!link.send([header("events", fields), body])) return link === this.#routes.daemon ? this.#greet() : undefined;
      this.#destination = link;
      outbox.markSent();
    }
  }

  #acknowledge({ sequence, rejected }) {
    for (const [reason, { count, example }] of Object.entries(rejected)) {
      const rise = count - (this.#rejected.get(reason) ?? 0);
      if (rise <= 0) continue;
      this.#rejected.set(reason, count);
      this.#losses.reject(reason, rise, example);
    }
    if (!this.outbox.acknowledge(sequence)) return;
    this.#refusal = undefined;
    this.#holdUntil = performance.now() + this.#lingerMs;
    this.#routes.succeeded(this.#destination);
  }

  #resume(welcome) {
    this.isGreeting = false;
    this.#routes.learn(welcome);
    this.#routes.listen();
  }

  #greet() {
    if (this.isGreeting) return;
    this.isGreeting = true;
    this.#helloDue = 0;
    this.outbox.rewind();
  }

  #fail() {
    if (!this.isGreeting) this.#routes.failed();
    this.#greet();
  }

  #startOver() {
    this.#losses.doubt(this.outbox.startOver());
    this.#id = null;
    this.#greeting = randomUUID();
    this.#rejected.clear();
    this.#greet();
    this.#helloDue = 0;
  }

  /** The events are kept whatever the error: a reload or an upgrade of the daemon may mend it. */
  #refused(error) {
    this.#refusal = error;
    this.#fail();
    this.#helloDue = performance.now() + GREET_MS;
    if (error.code === "forbidden" || error.code === "version")
      this.#rejectFlushes(new UpdaterError(error.code, this.backlog));
  }

  #rejectFlushes(error) {
    for (const flush of this.#flushes) flush.reject(error);
  }
}

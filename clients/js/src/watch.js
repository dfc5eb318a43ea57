// Follows a stream's snapshots. A gap is mended with a summary, never by subscribing again, which
// would send every other subscriber a full snapshot. Only a connection that has fallen silent is made anew.

import { Subscriber } from "zeromq";

import { decode } from "./codec.js";
import { checkAmount } from "./deadline.js";
import { silence, TimeoutError, UpdaterError } from "./errors.js";
import { curveOptions } from "./keys.js";
import { HEARTBEAT_MS, POLL_MS, SILENCE_MS, TIMEOUT_MS } from "./limits.js";
import { connect, receive } from "./link.js";
import { Requester } from "./requester.js";
import { readSummary } from "./rows.js";
import { Table } from "./table.js";

const HEARTBEAT = "heartbeat/";
const FIELDS = ["n", "total", "mean", "sd", "median", "lower", "upper"];

export async function* watch(address, stream, { serve, signal, timeout = TIMEOUT_MS, ...keys } = {}) {
  checkAmount("timeout", timeout);
  if (signal?.aborted) return;
  const watcher = new Watcher(address, stream, curveOptions(keys), serve, timeout);
  const stop = () => watcher.close();
  signal?.addEventListener("abort", stop);
  try {
    for (let rows; (rows = await watcher.next());) yield rows;
  } finally {
    signal?.removeEventListener("abort", stop);
    stop();
  }
}

class Watcher {
  #table = new Table();
  #socket;
  #requester;
  #announced; // the serve address, from the last heartbeat
  #hasHeard = false;
  #silentMs = 0; // spent waiting, so that a slow consumer is not taken for a silent daemon

  constructor(address, stream, curve, serve, timeoutMs) {
    Object.assign(this, { address, stream, curve, serve, timeoutMs, topic: `snapshot/${stream}/` });
    this.#subscribe();
  }

  /** The table once it has changed; nothing after `close`. A slow caller skips to the newest. */
  async next() {
    const start = performance.now();
    while (!this.#socket.closed) {
      const rows = this.#socket.readable ? undefined : this.#table.take();
      if (rows) return rows;
      const frames = await receive(this.#socket);
      if (frames) await this.#hear(frames[0].toString(), decode(frames[1]));
      else if (!this.#socket.closed) this.#bearSilence(performance.now() - start);
    }
  }

  close() {
    this.#socket.close();
    this.#requester?.close();
  }

  #subscribe() {
    this.#socket = connect(Subscriber, this.address, { receiveTimeout: POLL_MS, ...this.curve });
    this.#socket.subscribe(this.topic, HEARTBEAT);
    this.#silentMs = 0;
  }

  #bearSilence(waitedMs) {
    if (!this.#hasHeard && waitedMs > this.timeoutMs) throw new TimeoutError(silence(this.address));
    this.#silentMs += POLL_MS;
    if (this.#silentMs < SILENCE_MS) return;
    this.#socket.close();
    this.#subscribe();
  }

  async #hear(topic, message) {
    this.#hasHeard = true;
    this.#silentMs = 0;
    if (topic === this.topic && !this.#table.apply(message)) await this.#mend(message.run, message.sequence);
    if (topic !== HEARTBEAT) return;
    this.#announced = reachable(message.serve, this.address);
    const sequence = message.sequences[this.topic];
    if (sequence === undefined)
      throw new UpdaterError("not_found", `the daemon has no stream ${JSON.stringify(this.stream)}`);
    if (!this.#table.isAt(message.run, sequence)) await this.#mend(message.run, sequence);
  }

  /** If this cannot be done yet, the next heartbeat shows the same gap. */
  async #mend(run, sequence) {
    const address = this.serve ?? this.#announced;
    if (!address || this.#socket.closed) return;
    this.#requester = new Requester(address, this.curve);
    try {
      const ask = (op, fields) => this.#requester.request(op, fields, this.timeoutMs);
      const { streams } = await ask("status", {});
      const fields = streams[this.stream]?.family === "histogram" ? [...FIELDS, "quantiles"] : FIELDS;
      this.#table.mend(await readSummary(ask, { stream: this.stream, fields }), run, sequence);
    } catch (error) {
      if (error.code === "timeout") await this.#checkDaemonIsAway(address);
      else if (error.code !== "closed" && error.code !== "unavailable") throw error;
    } finally {
      this.#requester.close();
    }
  }

  /** A daemon that goes on publishing but cannot be asked would leave the table stale for ever. */
  async #checkDaemonIsAway(address) {
    let heartbeats = 0;
    while (this.#socket.readable) heartbeats += (await receive(this.#socket))?.[0].toString() === HEARTBEAT;
    if (heartbeats * HEARTBEAT_MS < 0.9 * this.timeoutMs - HEARTBEAT_MS || heartbeats === 0) return;
    throw new TimeoutError(`cannot mend a gap: no answer from ${address}; give the right address as the option serve`);
  }
}

/** The daemon names the address that it bound, which may be 0.0.0.0. */
function reachable(serve, subscribed) {
  if (!serve?.startsWith("tcp://") || !subscribed.startsWith("tcp://")) return serve;
  return subscribed.slice(0, subscribed.lastIndexOf(":")) + serve.slice(serve.lastIndexOf(":"));
}

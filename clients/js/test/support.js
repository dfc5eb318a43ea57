// Real daemons, and relays that misbehave in front of them. Everything is on loopback and ends with its test.

import assert from "node:assert/strict";
import { execFile, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

import { Dealer, Router } from "zeromq";

import { decode, encode } from "../src/codec.js";
import { Client } from "../src/index.js";

const PYTHON = process.env.UPDATER_TEST_PYTHON ?? "python3";
const HOST = "127.0.0.1";
export const PATIENCE_MS = 90_000; // for what is sure to come, on a machine that may be very busy

export const CONFIG = `
[streams.checkout]
family = "bernoulli"
labels = ["variant"]
[streams.other]
family = "bernoulli"
`;

/** A server on this port, or nothing if it is taken. */
function listening(port) {
  const server = createServer().listen(port, HOST).unref();
  return once(server, "listening").then(
    () => server,
    () => undefined,
  );
}

/** Listening on the first of 100 ports makes the rest this process's. tests/support.py does the same. */
async function claim() {
  for (let block = process.pid; block < process.pid + 120; block++) {
    const port = 20_000 + (block % 120) * 100;
    if (await listening(port)) return port;
  }
  throw new Error("every block of ports is taken");
}

const firstPort = await claim();
let portsTaken = 0;

async function isFree(port) {
  const probe = await listening(port);
  if (probe) await once(probe.close(), "close");
  return Boolean(probe);
}

/** Below the ephemeral range and this process's alone, so that nothing takes it while a daemon restarts. */
export async function freeAddress() {
  for (;;) {
    const port = firstPort + 1 + (portsTaken++ % 99);
    if (await isFree(port)) return `tcp://${HOST}:${port}`;
  }
}

const portOf = (address) => Number(address.split(":").at(-1));

export async function waitFor(condition) {
  const end = Date.now() + PATIENCE_MS;
  while (!(await condition())) {
    assert.ok(Date.now() < end, `never held: ${condition}`);
    await sleep(10);
  }
}

export class Daemon {
  /** Configured, but not started. */
  static async prepare(t, config = CONFIG) {
    const daemon = new Daemon();
    daemon.t = t;
    daemon.folder = mkdtempSync(join(tmpdir(), "updater-"));
    let settings = `[daemon]\nhttp = ""\npublish_every = "20ms"\n`;
    for (const name of ["serve", "listen", "publish"])
      settings += `${name} = "${(daemon[name] = await freeAddress())}"\n`;
    writeFileSync(daemon.path("updater.toml"), settings + config);
    t.after(async () => {
      await Promise.allSettled(daemon.clients.map((client) => client.close({ timeout: 0 })));
      await daemon.kill();
      rmSync(daemon.folder, { recursive: true });
      assert.doesNotMatch(daemon.log, /Traceback/);
    });
    return daemon;
  }

  static async start(t, config) {
    return (await Daemon.prepare(t, config)).start();
  }

  log = "";
  clients = [];

  path(name) {
    return join(this.folder, name);
  }

  async start() {
    const from = this.log.length;
    this.process = spawn(PYTHON, ["-m", "updater", "run", this.path("updater.toml")]);
    this.exited = once(this.process, "exit");
    for (const pipe of [this.process.stdout, this.process.stderr]) pipe.on("data", (text) => (this.log += text));
    await waitFor(() => this.log.includes("ready: ", from) || this.process.exitCode !== null);
    assert.equal(this.process.exitCode, null, this.log);
    return this;
  }

  async kill() {
    this.process?.kill("SIGKILL");
    await this.exited;
  }

  async wipe() {
    await this.kill();
    rmSync(this.path("state"), { recursive: true });
    await this.start();
  }

  keygen(name) {
    execFileSync(PYTHON, ["-m", "updater", "keygen", this.path(name)]);
  }

  client(options = {}, address = this.serve) {
    this.clients.push(new Client(address, { onError() {}, ...options }));
    return this.clients.at(-1);
  }
}

/** `{variant: [n, total]}` */
export const counts = (rows) => Object.fromEntries(rows.map(({ labels, n, total }) => [labels.variant, [n, total]]));

/** A TCP relay. After `swallow()` the connections that exist stay open, and pass nothing in the directions named. */
export async function tcpRelay(t, target) {
  const address = await freeAddress();
  const pairs = [];
  const server = createServer((near) => {
    const far = connect(portOf(target), HOST);
    pairs.push({ requests: near, replies: far });
    for (const [from, to] of [
      [near, far],
      [far, near],
    ])
      from
        .on("error", () => {})
        .on("close", () => to.destroy())
        .pipe(to);
  }).listen(portOf(address), HOST);
  t.after(() => {
    server.close();
    for (const pair of pairs) pair.requests.destroy();
  });
  const swallow = (...directions) =>
    pairs.forEach((pair) => directions.forEach((name) => pair[name].unpipe().resume()));
  return { address, swallow };
}

/** Hands each message of a socket to `handle`, until the test ends. */
export function forEachMessage(t, socket, handle) {
  t.after(() => socket.close());
  (async () => {
    for await (const frames of socket) await handle(frames);
  })().catch((error) => assert.ok(socket.closed, error));
}

/** A relay for `serve` that notes the headers in `seen`. `edit` turns each reply into a list of replies. */
export async function serveRelay(t, target, edit = (reply) => [reply], address = undefined) {
  const relay = { address: address ?? (await freeAddress()), seen: [] };
  const front = new Router({ linger: 0, sendTimeout: 0 });
  const backs = new Map();
  await waitFor(() => isFree(portOf(relay.address))); // ZeroMQ closes an earlier relay in the background
  await front.bind(relay.address);
  forEachMessage(t, front, async ([peer, ...frames]) => {
    const name = peer.toString("hex");
    if (!backs.has(name)) {
      backs.set(name, new Dealer({ linger: 0 }));
      backs.get(name).connect(target);
      forEachMessage(t, backs.get(name), async ([reply]) => {
        for (const edited of edit(decode(reply))) await front.send([peer, encode(edited)]);
      });
    }
    relay.seen.push(decode(frames[0]));
    await backs.get(name).send(frames);
  });
  return Object.assign(relay, { close: () => front.close() });
}

/** Runs a program of its own that has `client`, and resolves to its standard error once it has ended by itself. */
export function program(address, options, body) {
  const source = `
    import { Client } from ${JSON.stringify(new URL("../src/index.js", import.meta.url))};
    const client = new Client(${JSON.stringify(address)}, ${JSON.stringify(options)});
    ${body}`;
  return new Promise((resolve, reject) => {
    const done = (error, _, stderr) => (error ? reject(error) : resolve(stderr));
    execFile(process.execPath, ["--input-type=module", "-e", source], { timeout: PATIENCE_MS }, done);
  });
}

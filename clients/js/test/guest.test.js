// The client in a program that must outlast the daemon, and that may never close it.

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { once } from "node:events";
import { test } from "node:test";

import { Router } from "zeromq";

import { Client, watch } from "../src/index.js";
import { CONFIG, counts, Daemon, freeAddress, PATIENCE_MS, program, waitFor } from "./support.js";

const HELPERS = `
  import { readdirSync } from "node:fs";
  import { setTimeout as sleep } from "node:timers/promises";
  import { setFlagsFromString } from "node:v8";
  import { runInNewContext } from "node:vm";
  setFlagsFromString("--expose-gc");
  const collect = runInNewContext("gc");
  const descriptors = () => readdirSync("/proc/self/fd").length;`;

test("a server keeps answering through an outage, and each event is counted once or reported", async (t) => {
  const daemon = await Daemon.start(t);
  let reported = 0;
  const client = daemon.client({ bufferBytes: 2000, onError: (error) => (reported += error.count) });
  const server = createServer((request, response) => {
    client.observe("checkout", true, { variant: request.url });
    response.end("ok");
  }).listen(0, "127.0.0.1");
  t.after(() => server.close());
  await once(server, "listening");
  let requests = 0;
  const ask = async () => {
    const response = await fetch(`http://127.0.0.1:${server.address().port}/${requests++}`);
    assert.equal(await response.text(), "ok");
  };
  while (requests < 50) await ask();
  await daemon.kill();
  const before = client.lost.buffer_full ?? 0;
  await waitFor(async () => (await ask(), client.lost.buffer_full > before));
  await daemon.start();
  await ask();
  await waitFor(async () => (await client.summary("checkout")).length + reported === requests);
  assert.ok((await client.summary("checkout")).every(({ n }) => n === 1));
  assert.deepEqual(client.lost, { buffer_full: reported });
});

test("clients that are never closed deliver, and then hold no socket, id or memory", async (t) => {
  const daemon = await Daemon.start(t);
  const body = `${HELPERS}
    await client.status();
    const before = descriptors();
    const references = Array.from({ length: 1200 }, () => {
      const own = new Client(${JSON.stringify(daemon.serve)}, { linger: 1e9 });
      own.observe("checkout", true, { variant: "A" });
      return new WeakRef(own);
    });
    while ((await client.summary("checkout"))[0]?.n !== 1200) await sleep(50);
    while (descriptors() > before || (await client.status()).producers > 0) await sleep(50);
    while (references.some((reference) => reference.deref())) await sleep(10).then(collect);`;
  assert.equal(await program(daemon.serve, { timeout: PATIENCE_MS }, body), "");
});

test("a client that has rested goes on counting exactly", async (t) => {
  const daemon = await Daemon.start(t);
  const client = daemon.client();
  for (const n of [1, 2]) {
    await waitFor(async () => (await client.status()).producers === 0);
    client.observe("checkout", true, { variant: "A" });
    client.observe("checkout", true);
    await assert.rejects(client.flush(), { count: 1 });
    assert.deepEqual(counts(await client.summary("checkout")), { A: [n, n] });
  }
});

test("a collected client with no daemon gives up after its timeout, and says so", async () => {
  const address = await freeAddress();
  const body = `${HELPERS}
    let heard;
    const onError = (error) => (heard = error);
    (() => new Client(${JSON.stringify(address)}, { timeout: 100, onError }).observe("other", true))();
    while (!heard) await sleep(10).then(collect);
    console.error(heard.code, heard.message);`;
  assert.match(await program(address, {}, body), /^unsent a client that was never closed ends with 1 event not/);
});

test("a port that answers nonsense ends no process, and closing counts what is left", async (t) => {
  const address = await freeAddress();
  const other = new Router({ linger: 0 });
  t.after(() => other.close());
  await other.bind(address);
  const client = new Client(address);
  client.observe("other", true);
  const [peer] = await other.receive();
  for (const byte of [0xc1, 0xc0, 0x01, 0x80]) await other.send([peer, Buffer.of(byte)]);
  await other.receive(); // it greets again
  await assert.rejects(client.close({ timeout: 0 }), { code: "timeout" });
  assert.deepEqual(client.lost, { unsent: 1 });
});

test("a client and a watch that were refused return once their key is listed", async (t) => {
  const daemon = await Daemon.prepare(t, `${CONFIG}[access]\nkey = "daemon.key"\nclients = { admin = ["ops.pub"] }`);
  for (const name of ["daemon", "ops", "app"]) daemon.keygen(name);
  await daemon.start();
  const keys = (name) => ({ key: daemon.path(`${name}.key`), serverKey: daemon.path("daemon.pub") });
  const options = { ...keys("app"), timeout: PATIENCE_MS };
  const [ops, app] = [daemon.client(keys("ops")), daemon.client(options)];
  const tables = watch(daemon.publish, "checkout", options);
  app.observe("checkout", true, { variant: "A" });
  const calls = Promise.all([app.flush(), app.status(), tables.next()]);
  await waitFor(async () => (await ops.status()).refused_connections >= 3);

  const path = daemon.path("updater.toml");
  writeFileSync(path, readFileSync(path, "utf8").replace('"ops.pub"', '"ops.pub", "app.pub"'));
  daemon.process.kill("SIGHUP");
  await calls;
  await tables.return();
  assert.deepEqual(counts(await app.summary("checkout")), { A: [1, 1] });
});

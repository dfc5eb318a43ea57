import assert from "node:assert/strict";
import { describe, test } from "node:test";

import { InDoubt, TimeoutError } from "../src/index.js";
import { counts, Daemon, serveRelay, tcpRelay, waitFor } from "./support.js";

function observe(client, count, variant = "A") {
  for (let i = 0; i < count; i++) client.observe("checkout", i % 2 === 0, { variant });
}

const totals = async (daemon) => counts(await daemon.client().summary("checkout"));

// Most of these wait out a silence, so they wait together.
describe("faults", { concurrency: 4 }, () => {
  test("a connection that swallows the replies loses nothing and repeats nothing", async (t) => {
    const daemon = await Daemon.start(t);
    const relay = await tcpRelay(t, daemon.serve);
    const client = daemon.client({}, relay.address);
    await client.status();
    observe(client, 10);
    await client.flush();
    relay.swallow("replies");
    observe(client, 100);
    client.observe("checkout", true);
    const [status] = await Promise.all([
      client.status(),
      assert.rejects(client.flush(), { code: "rejected", count: 1 }),
    ]);
    assert.ok(status.streams.checkout);
    assert.deepEqual(await totals(daemon), { A: [110, 55] });
  });

  test("a busy client finds a worker that came up late", async (t) => {
    const daemon = await Daemon.start(t);
    const worker = await serveRelay(t, daemon.serve);
    const workers = [];
    const head = await serveRelay(t, daemon.serve, (reply) => [{ ...reply, workers }]);
    const client = daemon.client({}, head.address);
    let rounds = 0;
    await waitFor(async () => {
      observe(client, 2);
      await client.flush();
      if (rounds++ === 0) workers.push(worker.address);
      return worker.seen.length > 0;
    });
    assert.deepEqual(await totals(daemon), { A: [2 * rounds, rounds] });
  });

  test("SIGKILL under load leaves exact totals", async (t) => {
    const daemon = await Daemon.start(t);
    const client = daemon.client();
    let rounds = 0;
    const load = setInterval(() => {
      observe(client, 500, `v${rounds++ % 2}`);
      client.observe("checkout", -1, { variant: "bad" });
    }, 1);
    t.after(() => clearInterval(load));
    for (let kills = 0; kills < 3; kills++) {
      const before = rounds;
      await waitFor(async () => (await client.status()).streams.checkout.accepted > 500 * (before + 20));
      await daemon.kill();
      await daemon.start();
    }
    clearInterval(load);
    await assert.rejects(client.flush(), { code: "rejected", count: rounds });
    const [even, odd] = [Math.ceil(rounds / 2), Math.floor(rounds / 2)];
    assert.deepEqual(await totals(daemon), { v0: [500 * even, 250 * even], v1: [500 * odd, 250 * odd] });
  });

  test("after a wipe, only what was under way is in doubt", async (t) => {
    const daemon = await Daemon.start(t);
    let [isDeaf, isWiped] = [false, false];
    const relay = await serveRelay(t, daemon.serve, (reply) => {
      isDeaf ||= reply.op === "ack" && reply.sequence === 2;
      return isDeaf && !isWiped ? [] : [reply];
    });
    const [client, idle] = [daemon.client({}, relay.address), daemon.client()];
    idle.observe("checkout", true);
    await assert.rejects(idle.flush(), { count: 1 });
    observe(client, 10);
    await client.flush();
    observe(client, 6, "doubtful");
    await assert.rejects(client.flush({ timeout: 200 }), TimeoutError);
    await waitFor(() => isDeaf && relay.seen.at(-1).op === "hello"); // it sends nothing more until it is welcomed
    observe(client, 4, "held");
    await daemon.wipe();
    isWiped = true;
    await assert.rejects(client.flush(), (error) => error instanceof InDoubt && error.count === 6);
    observe(idle, 2, "idle");
    idle.observe("checkout", true);
    await assert.rejects(idle.flush(), { code: "rejected", count: 1 });
    assert.deepEqual(await totals(daemon), { held: [4, 2], idle: [2, 1] });
  });

  test("with no daemon the buffer is bounded, and what it holds keeps its time", async (t) => {
    const daemon = await Daemon.prepare(t);
    const client = daemon.client({ bufferBytes: 20_000 });
    let taken = 0;
    for (let i = 0; i < 100_000; i++) taken += client.observe("checkout", i % 2 === 0, { variant: "A" });
    const observed = Date.now() / 1000;
    assert.ok(taken > 0 && taken < 50_000);
    await assert.rejects(client.flush({ timeout: 1000 }), {
      code: "timeout",
      message: new RegExp(`^${taken} events not ack`),
    });
    await assert.rejects(client.status({ timeout: 50 }), TimeoutError);
    await daemon.start();
    await assert.rejects(client.flush(), (error) => error.reasons.buffer_full.count === 100_000 - taken);
    const [row] = await client.summary("checkout");
    assert.equal(row.n, taken);
    assert.ok(row.updated < observed + 0.9);
  });

  test("replies that are lost, repeated, late or an error change nothing", async (t) => {
    const daemon = await Daemon.start(t);
    const past = [];
    const relay = await serveRelay(t, daemon.serve, (reply) => {
      past.push(reply);
      if (past.length === 3) return [{ op: "error", id: null, code: "unavailable", message: "full" }];
      if (past.length === 6) return [{ op: "gap", producer: reply.producer }];
      return [{ ...reply, producer: "another", greeting: "another", sequence: 99 }, reply, ...past];
    });
    const client = daemon.client({}, relay.address);
    for (let round = 0; round < 8; round++) {
      observe(client, 10);
      client.observe("checkout", true);
      await assert.rejects(client.flush(), { code: "rejected", count: 1 });
    }
    assert.deepEqual(await totals(daemon), { A: [80, 40] });
  });

  test("a reset is never sent twice", async (t) => {
    const daemon = await Daemon.start(t);
    const relay = await serveRelay(t, daemon.serve, (reply) => (reply.result.streams ? [reply] : []));
    const client = daemon.client({}, relay.address);
    await client.status(); // connected, so the reset leaves at once
    const reset = client.request("reset", { name: "checkout" }, { timeout: 1500 }).catch((error) => error);
    await waitFor(() => relay.seen.some(({ op }) => op === "reset"));
    relay.close();
    const again = await serveRelay(t, daemon.serve, undefined, relay.address);
    assert.match((await reset).message, /may or may not have been done/);
    await client.status();
    assert.deepEqual(
      again.seen.map(({ op }) => op),
      ["status"],
    );
  });

  test("events follow a cluster's workers, and fall back on the daemon", async (t) => {
    const daemon = await Daemon.start(t);
    const workers = [await serveRelay(t, daemon.serve), await serveRelay(t, daemon.serve)];
    const cluster = { workers: workers.map(({ address }) => address), direct: ["other"] };
    const head = await serveRelay(t, daemon.serve, (reply) => [
      reply.op === "welcome" ? { ...reply, ...cluster } : reply,
    ]);
    const client = daemon.client({}, head.address);
    const streams = (relay) => [...new Set(relay.seen.map(({ op, stream }) => stream ?? op))];
    const round = () => {
      observe(client, 10);
      client.observe("other", true);
      return client.flush();
    };
    await round();
    const [first, second] = workers[0].seen.length > 0 ? workers : workers.toReversed();
    assert.deepEqual([head, first, second].map(streams), [["hello", "other"], ["checkout"], []]);
    first.close();
    await round();
    assert.deepEqual([head, second].map(streams), [["hello", "other"], ["checkout"]]);
    second.close();
    await round();
    assert.deepEqual(streams(head), ["hello", "other", "checkout"]);
    assert.deepEqual(await totals(daemon), { A: [30, 15] });
  });
});

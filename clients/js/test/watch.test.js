import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { isDeepStrictEqual } from "node:util";

import { Subscriber, XPublisher } from "zeromq";

import { decode } from "../src/codec.js";
import { watch } from "../src/index.js";
import { counts, Daemon, forEachMessage, freeAddress, PATIENCE_MS, tcpRelay, waitFor } from "./support.js";

/** Watches `checkout`. `see` reads until the table has these counts, and `add` observes a success. */
function follow(t, daemon, address, options) {
  const tables = watch(address, "checkout", { signal: AbortSignal.timeout(PATIENCE_MS), ...options });
  const client = daemon.client();
  t.after(() => tables.return());
  async function see(expected) {
    for (;;) {
      const { value, done } = await tables.next();
      assert.ok(!done, `never saw ${JSON.stringify(expected)}`);
      if (isDeepStrictEqual(counts(value), expected)) return value;
    }
  }
  function add(variant) {
    client.observe("checkout", true, { variant });
    return client.flush();
  }
  return { tables, client, see, add };
}

/** Passes on what the daemon publishes, except the next `toDrop` snapshots, and heartbeats while `isMute`. */
async function lossyRelay(t, daemon) {
  const relay = { address: await freeAddress(), toDrop: 0, isMute: false, subscriptions: 0 };
  const front = new XPublisher({ linger: 0, verbosity: "allSubs" });
  const back = new Subscriber({ linger: 0 });
  await front.bind(relay.address);
  back.connect(daemon.publish);
  forEachMessage(t, front, ([frame]) => {
    if (frame[0] !== 1) return;
    relay.subscriptions++;
    back.subscribe(frame.subarray(1));
  });
  forEachMessage(t, back, async (frames) => {
    const isSnapshot = "columns" in decode(frames[1]);
    if (isSnapshot && relay.toDrop > 0) relay.toDrop--;
    else if (isSnapshot || !relay.isMute) await front.send(frames);
  });
  return relay;
}

describe("watch", { concurrency: 3 }, () => {
  test("outlives a connection that falls silent", async (t) => {
    const daemon = await Daemon.start(t);
    const relay = await tcpRelay(t, daemon.publish);
    const { see, add } = follow(t, daemon, relay.address);
    await see({});
    relay.swallow("requests", "replies");
    await add("A");
    await see({ A: [1, 1] });
  });

  test("mends gaps without subscribing again", async (t) => {
    const daemon = await Daemon.start(t);
    const relay = await lossyRelay(t, daemon);
    const { see, add } = follow(t, daemon, relay.address);
    await see({});
    relay.toDrop = 1; // the last message, which only the heartbeat shows
    await add("A");
    await see({ A: [1, 1] });
    await add("B");
    await see({ A: [1, 1], B: [1, 1] });
    Object.assign(relay, { toDrop: 1, isMute: true }); // one in the middle
    await add("C");
    await waitFor(() => relay.toDrop === 0);
    await add("A");
    const [row] = await see({ A: [2, 2], B: [1, 1], C: [1, 1] });
    assert.deepEqual(Object.keys(row).sort(), ["labels", "lower", "mean", "median", "n", "sd", "total", "upper"]);
    assert.equal(relay.subscriptions, 2);
  });

  test("keeps a histogram's quantiles when it mends a gap", async (t) => {
    const daemon = await Daemon.start(t, '[streams.checkout]\nfamily = "histogram"\nlabels = ["variant"]');
    const relay = await lossyRelay(t, daemon);
    const { client, see } = follow(t, daemon, relay.address);
    await see({});
    relay.toDrop = 1;
    client.observe("checkout", 300, { variant: "A" });
    await client.flush();
    const [{ quantiles }] = await see({ A: [1, 300] });
    assert.ok(Math.abs(quantiles["0.99"].median - 300) < 6);
    assert.equal(quantiles["0.99"].upper, null);
  });

  test("says so when it cannot ask", async (t) => {
    const daemon = await Daemon.start(t);
    const relay = await lossyRelay(t, daemon);
    relay.isMute = true; // a heartbeat before the first snapshot would be a gap already
    const { see, add } = follow(t, daemon, relay.address, { serve: await freeAddress(), timeout: 5000 });
    await see({});
    Object.assign(relay, { toDrop: 1, isMute: false });
    await add("A");
    await assert.rejects(see({ A: [1, 1] }), /cannot mend a gap/);
  });

  test("follows removals, a wipe, and snapshots in parts", async (t) => {
    const daemon = await Daemon.start(t);
    const { client, see, add } = follow(t, daemon, daemon.publish);
    await Promise.all([add("A"), add("B")]);
    await see({ A: [1, 1], B: [1, 1] });
    await client.request("reset", { name: "checkout", where: { variant: "A" } });
    await see({ B: [1, 1] });
    await daemon.wipe();
    await see({});
    for (let i = 0; i < 60_000; i++) client.observe("checkout", true, { variant: i });
    await client.flush();
    const late = follow(t, daemon, daemon.publish);
    assert.equal((await late.tables.next()).value.length, 60_000);
  });

  test("a stream with no labels, an unknown one, an abort and no daemon", async (t) => {
    const daemon = await Daemon.start(t);
    const client = daemon.client();
    client.observe("other", true);
    await client.flush();
    const stop = new AbortController();
    const tables = watch(daemon.publish, "other", { signal: stop.signal });
    assert.deepEqual(
      (await tables.next()).value.map(({ labels, n }) => [labels, n]),
      [[{}, 1]],
    );
    await client.request("reset", { name: "other" });
    while ((await tables.next()).value.length > 0);
    setTimeout(() => stop.abort(), 20);
    for await (const rows of tables) assert.deepEqual(rows, []);
    await assert.rejects(watch(daemon.publish, "nowhere").next(), { code: "not_found" });
    await assert.rejects(watch(await freeAddress(), "other", { timeout: 100 }).next(), { code: "timeout" });
  });
});

import assert from "node:assert/strict";
import { test } from "node:test";

import { Client, Rejected } from "../src/index.js";
import { CONFIG, counts, Daemon, serveRelay, waitFor } from "./support.js";

const MORE = `
[streams.odd]
family = "categorical"
categories = ["__proto__", "200"]
labels = ["__proto__", "constructor"]
[streams.latency]
family = "normal"
[streams.fading]
family = "bernoulli"
labels = ["variant"]
half_life = "1h"
time_format = "ms"
[streams.many]
family = "bernoulli"
labels = ["variant"]
[alerts.slow]
stream = "latency"
absent = "1h"
[experiments.button]
stream = "checkout"
arm = "variant"
goal = "higher"
`;

const near = (actual, expected, error = 1e-12) =>
  assert.ok(Math.abs(actual - expected) < error, `${actual} is not ${expected}`);

async function rejections(client) {
  const error = await client.flush().then(
    () => assert.fail("nothing was rejected"),
    (thrown) => thrown,
  );
  assert.ok(error instanceof Rejected, error);
  return Object.fromEntries(Object.entries(error.reasons).map(([reason, { count }]) => [reason, count]));
}

test("events and requests", async (t) => {
  const daemon = await Daemon.start(t, CONFIG + MORE);
  const client = daemon.client();
  const observed = async () => counts(await client.summary("checkout"));
  t.beforeEach(() => client.request("reset", { name: "checkout" }));

  await t.test("the posterior is the closed form", async () => {
    client.observe("checkout", true, { variant: "B" });
    client.observe("checkout", 15, { trials: 35, variant: "A" });
    client.observe("checkout", false, { variant: "B" });
    await client.flush();
    assert.deepEqual(await observed(), { A: [35, 15], B: [2, 1] });
    const [row] = await client.summary("checkout", { where: { variant: "A" }, limit: undefined });
    assert.deepEqual(row.posterior, { alpha: 16, beta: 21 });
    near(row.mean, 16 / 37);
    near(await client.request("probability", { stream: "checkout", below: 0.5, where: { variant: "B" } }), 0.5);
    assert.equal((await client.status()).streams.checkout.keys, 2);
  });

  await t.test("a test that is stopped has all that was observed, and nothing later", async () => {
    client.observe("checkout", 15, { trials: 35, variant: "A" });
    const [final] = await client.stop("button");
    assert.deepEqual([final.verdict, final.arms.A.n], ["inconclusive", 35]);
    client.observe("checkout", true, { variant: "A" });
    await client.flush();
    assert.deepEqual(await client.request("experiment", { name: "button" }), [final]);
  });

  await t.test("an alert is explained", async () => {
    client.observe("latency", 1);
    await client.flush();
    const { kind, groups } = await client.explain("slow", { limit: 1 });
    assert.deepEqual([kind, groups.map((group) => group.state)], ["absent", ["ok"]]);
    await assert.rejects(client.explain("slow", { where: { host: "a" } }), /unknown label/);
    await client.request("reset", { name: "latency" });
  });

  await t.test("numbers arrive exactly", async () => {
    for (const value of [0.1, -2.5, 2 ** 40]) client.observe("latency", value);
    await client.flush();
    near((await client.summary("latency"))[0].mle, (2 ** 40 - 2.4) / 3, 1e-3);
  });

  await t.test("a number and its text are one label", async () => {
    for (const variant of [1, 1.0, 1n, "1", "1.0", 1.5, true, 2n ** 70n + 1n])
      client.observe("checkout", 1n, { variant });
    await client.flush();
    for (const variant of [1, 2]) client.observe("checkout", 1, { variant }); // a column of floats
    await client.flush();
    const big = "1180591620717411303425";
    assert.deepEqual(await observed(), {
      1: [5, 5],
      2: [1, 1],
      "1.0": [1, 1],
      1.5: [1, 1],
      true: [1, 1],
      [big]: [1, 1],
    });
    assert.deepEqual(counts(await client.summary("checkout", { where: { variant: [2n ** 70n + 1n] } })), {
      [big]: [1, 1],
    });
  });

  await t.test("a bad event is rejected alone, and thrown once", async () => {
    const loop = {};
    loop.loop = loop;
    for (const value of [NaN, "true", () => 1, undefined, null, Infinity, 0.5])
      client.observe("checkout", value, { variant: "A" });
    const labels = [undefined, null, NaN, loop, Symbol(), ["A"], "\ud800", "x".repeat(20e6), new Date(NaN)];
    for (const variant of labels) client.observe("checkout", true, { variant });
    client.observe("checkout", true, { variant: "A", trials: NaN });
    client.observe("nowhere", true);
    assert.equal(client.observe("checkout", true, { ...Array(201).fill(0) }), false);
    assert.throws(
      () =>
        client.observe("checkout", true, {
          variant: "Z",
          get trials() {
            throw new RangeError();
          },
        }),
      RangeError,
    );
    client.observe("checkout", true, { variant: "A", trials: undefined, unread: loop, "\udc00": 1, broken: "\ud800" });
    client.observe("checkout", true, { variant: "😀".repeat(4096) });
    assert.deepEqual(await rejections(client), {
      ...{ not_a_number: 4, missing_value: 2, too_large: 1, not_whole: 1 },
      ...{ missing_label: 2, bad_label: 7, unknown_stream: 1, too_many_fields: 1 },
    });
    await client.flush();
    assert.deepEqual(await observed(), { A: [1, 1], ["😀".repeat(4096)]: [1, 1] });
  });

  await t.test("the largest events fit in a message", async () => {
    const text = (i) => `${i}`.padEnd(8192, "€");
    const wide = Object.fromEntries(Array.from({ length: 199 }, (_, i) => [text(i), text(i)]));
    for (let i = 0; i < 16_000; i++) client.observe("checkout", true, { variant: "A" });
    for (let i = 0; i < 2; i++) client.observe("checkout", true, { ...wide, variant: "A" });
    await client.flush();
    assert.deepEqual(await observed(), { A: [16_002, 16_002] });
  });

  await t.test("fields are copied, and a Date is a time whatever time_format says", async () => {
    const fields = { variant: "old", time: new Date(Date.now() - 3600_000) };
    client.observe("fading", true, fields);
    fields.variant = "new";
    fields.time.setTime(Date.now());
    client.observe("fading", true, fields);
    await client.flush();
    const rows = counts(await client.summary("fading"));
    near(rows.old[0], 0.5, 0.01);
    near(rows.new[0], 1, 0.01);
  });

  await t.test("the past is asked for by a Date or an age", async () => {
    const labels = JSON.parse('{"__proto__": "past", "constructor": "past"}');
    const hour = 3600 * (Math.floor(Date.now() / 3.6e6) - 3);
    for (const time of [hour, hour + 60, hour + 3600]) client.observe("odd", 200, { ...labels, time });
    await client.flush();
    const [row] = await client.summary("odd", { where: labels, since: "1d", until: new Date(1000 * (hour + 3600)) });
    assert.deepEqual([row.n, row.until], [2, hour + 3600]);
    const rows = await client.series("odd", "1h", { where: labels });
    assert.deepEqual(rows.map(({ time, n }) => [time, n]), [[hour, 2], [hour + 3600, 1]]);
    assert.deepEqual(await client.alerts({ since: "1h" }), []);
  });

  await t.test("__proto__ is a name like any other", async () => {
    const labels = JSON.parse('{"__proto__": "a", "constructor": "__proto__"}');
    for (const value of ["__proto__", 200, 200]) client.observe("odd", value, labels);
    client.observe("checkout", true, { variant: "__proto__" });
    client.observe("checkout", true, { variant: "prototype" });
    await client.flush();
    const [row] = await client.summary("odd", { where: labels });
    assert.deepEqual(row.labels, labels);
    assert.deepEqual(row.total, JSON.parse('{"__proto__": 1, "200": 2}'));
    const [{ arms }] = await client.request("experiment", { name: "button" });
    assert.deepEqual(Object.keys(arms).sort(), ["__proto__", "prototype"]);
  });

  await t.test("a summary reads every page, and starts over when told to", async () => {
    for (let i = 0; i < 60_000; i++) client.observe("many", true, { variant: i });
    await client.flush();
    let replies = 0;
    const startOver = ({ id }) => ({ op: "error", id, code: "start_over", message: "" });
    const relay = await serveRelay(t, daemon.serve, (reply) => [++replies === 2 ? startOver(reply) : reply]);
    const rows = await daemon.client({}, relay.address).summary("many", { fields: ["n"] });
    assert.deepEqual(
      relay.seen.slice(0, 4).map(({ op }) => op),
      ["summary", "page", "summary", "page"],
    );
    assert.deepEqual([rows.length, Object.keys(counts(rows)).length], [60_000, 60_000]);
  });

  await t.test("mistakes are named, and spare other requests", async () => {
    const statuses = Promise.all(Array.from({ length: 1500 }, () => client.status()));
    await assert.rejects(client.request("nonsense"), { code: "bad_request" });
    assert.equal((await statuses).length, 1500);
    await assert.rejects(client.summary("nowhere"), { name: "UpdaterError", code: "not_found" });
    await assert.rejects(client.summary("checkout", { were: {} }), { code: "bad_request", message: /were/ });
    await assert.rejects(client.summary("checkout", { where: { variant: undefined } }), { code: "bad_request" });
    await assert.rejects(client.summary("checkout", { where: new Map([["variant", "A"]]) }), /not a Map/);
    await assert.rejects(client.request("ingest", { json: Buffer.alloc(17e6) }), { code: "too_large" });
    await assert.rejects(client.status({ timeout: "5s" }), TypeError);
    assert.ok(await client.status({ timeout: Infinity }));
    assert.throws(() => client.observe(undefined, true), TypeError);
    assert.throws(() => client.observe("checkout", true, "A"), TypeError);
    assert.throws(() => new Client("127.0.0.1"), { code: "bad_address" });
    assert.throws(() => new Client(daemon.serve, { timout: 1 }), /unknown option timout/);
  });

  await t.test("rejections are reported with no flush", async () => {
    const errors = [];
    daemon.client({ onError: (error) => errors.push(error) }).observe("checkout", true);
    await waitFor(() => errors.length > 0);
    assert.match(errors[0].message, /^1 event rejected: 1 missing_label/);
  });

  await t.test("close flushes, and frees the id", async (t) => {
    const daemon = await Daemon.start(t); // its own, as the ids of idle clients go too
    const client = daemon.client();
    const { producers } = await client.status();
    const brief = daemon.client();
    brief.observe("checkout", true, { variant: "A" });
    await brief[Symbol.asyncDispose]();
    assert.deepEqual(counts(await client.summary("checkout")), { A: [1, 1] });
    await waitFor(async () => (await client.status()).producers === producers);
    assert.throws(() => brief.observe("checkout", true), { code: "closed" });
    await assert.rejects(brief.status(), { code: "closed" });
  });
});

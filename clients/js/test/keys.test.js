import assert from "node:assert/strict";
import { test } from "node:test";

import { Client, watch } from "../src/index.js";
import { CONFIG, counts, Daemon } from "./support.js";

const ACCESS = `
[access]
key = "daemon.key"
clients = { write = ["app.pub"], read = ["wall.pub"] }
`;

test("CURVE", async (t) => {
  const daemon = await Daemon.prepare(t, CONFIG + ACCESS);
  for (const name of ["daemon", "app", "wall", "stranger"]) daemon.keygen(name);
  await daemon.start();
  const keys = (name) => ({ key: daemon.path(`${name}.key`), serverKey: daemon.path("daemon.pub") });

  await t.test("a writer writes and a reader reads", async () => {
    const app = daemon.client(keys("app"));
    app.observe("checkout", true, { variant: "A" });
    await app.flush();
    assert.deepEqual(counts(await daemon.client(keys("wall")).summary("checkout")), { A: [1, 1] });
    const tables = watch(daemon.publish, "checkout", keys("wall"));
    assert.deepEqual(counts((await tables.next()).value), { A: [1, 1] });
    await tables.return();
  });

  await t.test("a reader that writes is told so", async () => {
    const wall = daemon.client(keys("wall"));
    wall.observe("checkout", true, { variant: "A" });
    await assert.rejects(wall.flush(), { code: "forbidden", message: /^1 event not acknowledged/ });
  });

  await t.test("no key, or one that is not listed, times out with a hint", async () => {
    for (const options of [{}, keys("stranger")]) {
      await assert.rejects(daemon.client(options).status({ timeout: 300 }), { code: "timeout", message: /keys/ });
    }
  });

  await t.test("the wrong file is named", () => {
    const swapped = { ...keys("app"), key: daemon.path("app.pub") };
    assert.throws(() => new Client(daemon.serve, swapped), {
      code: "bad_key",
      message: /app\.pub holds no secret key/,
    });
    assert.throws(() => new Client(daemon.serve, { key: daemon.path("app.key") }), /serverKey/);
  });
});

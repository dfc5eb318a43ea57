import assert from "node:assert/strict";
import { test } from "node:test";

import { counts, Daemon, freeAddress, program } from "./support.js";

test("programs that never close their client", async (t) => {
  const daemon = await Daemon.start(t);
  const forever = { linger: 1e9 };

  await t.test("an idle client lets the process end", async () => {
    assert.equal(await program(daemon.serve, forever, "await client.status();"), "");
    assert.equal(await program(await freeAddress(), forever, ""), "");
  });

  await t.test("events are delivered first, and rejections printed", async () => {
    const body = `client.observe("checkout", true, { variant: "A" }); client.observe("checkout", true);`;
    assert.match(await program(daemon.serve, forever, body), /^updater: 1 event rejected: 1 missing_label .*\n$/);
    assert.deepEqual(counts(await daemon.client().summary("checkout")), { A: [1, 1] });
  });

  await t.test("with no daemon it gives up, and says so", async () => {
    const stderr = await program(await freeAddress(), { linger: 200 }, `client.observe("other", true);`);
    assert.match(stderr, /^updater: exiting with 1 event not acknowledged: no answer from tcp/);
  });

  await t.test("process.exit says what it cut off", async () => {
    const body = `
      client.observe("other", true);
      await client.flush();
      for (let i = 0; i < 50_000; i++) client.observe("other", i % 2 === 0);
      process.exit();`;
    assert.match(await program(daemon.serve, {}, body), /^updater: exiting with 50000 events not acknowledged/);
  });

  await t.test("past its linger it still delivers while the process runs", async () => {
    const body = `
      client.observe("checkout", false, { variant: "late" });
      while ((await client.summary("checkout", { where: { variant: "late" } })).every(({ n }) => n === 0));
      await new Promise((resolve) => setTimeout(resolve, 300));`;
    assert.equal(await program(daemon.serve, { linger: 0 }, body), "");
  });
});

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import * as exported from "../src/index.js";

const root = new URL("..", import.meta.url);

test("tsc takes right uses and refuses wrong ones", () => {
  const options = "--noEmit --strict --module nodenext --target es2022 --types node test/usage.ts".split(" ");
  const { status, stdout, stderr } = spawnSync("node_modules/.bin/tsc", options, { cwd: root, encoding: "utf8" });
  assert.equal(status, 0, stdout + stderr);
});

test("the types declare what exists, and no more", () => {
  const types = readFileSync(new URL("src/index.d.ts", root), "utf8");
  const names = (text, pattern) => new Set([...text.matchAll(pattern)].map(([, name]) => name));
  assert.deepEqual(names(types, /^export (?:class|function) (\w+)/gm), new Set(Object.keys(exported)));
  const [client] = types.match(/^export class Client \{.*?^\}/ms);
  const members = new Set(Object.getOwnPropertyNames(exported.Client.prototype));
  assert.deepEqual(names(client, /^ {2}(?:get )?(\w+)[(<]/gm), members);
});

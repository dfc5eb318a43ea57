// The Node side of benchmarks/survey.py: node survey.js SERVE. The first line of its input has the streams and the
// events. At each further line it sends them all. It answers every line with the CPU seconds that it took.

import { createInterface } from "node:readline";
import { setImmediate as turn } from "node:timers/promises";

import { Client } from "../src/index.js";

const client = new Client(process.argv[2]);
let calls;

async function send() {
  for (let i = 0; i < calls.length; i++) {
    client.observe(...calls[i]);
    if (i % 10_000 === 0) await turn(); // as a server would, between requests
  }
  await client.flush().catch((error) => {
    if (error.name !== "Rejected") throw error; // Some cases have rejections on purpose.
  });
}

for await (const line of createInterface({ input: process.stdin })) {
  const start = process.cpuUsage();
  if (line) {
    const { streams, events } = JSON.parse(line);
    calls = events.map(({ value, ...fields }, i) => [streams[i % streams.length], value, fields]);
  } else await send();
  const { user, system } = process.cpuUsage(start);
  console.log((user + system) / 1e6);
}
await client.close();

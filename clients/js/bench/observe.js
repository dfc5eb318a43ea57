// One round of benchmarks/node.py: node observe.js WAY SERVE LISTEN EVENTS KEYS. Prints its times as JSON.

import { setImmediate as turn, setTimeout as sleep } from "node:timers/promises";

import { Encoder } from "@msgpack/msgpack";
import { XPublisher } from "zeromq";

import { Client } from "../src/index.js";

const [way, serve, listen] = process.argv.slice(2);
const [events, keys] = process.argv.slice(5).map(Number);
const variants = Array.from({ length: keys }, (_, i) => `v${i}`);
const client = new Client(serve);
const accepted = async () => (await client.status()).streams.checkout.accepted;
const before = await accepted();

const ways = {
  async observe() {
    for (let i = 0; i < events; i++) {
      client.observe("checkout", i % 4 === 0, { variant: variants[i % keys], country: "DE" });
      if (i % 10_000 === 0) await turn(); // as a server would, between requests
    }
    await client.flush();
  },

  /** What one would write without the client: a message for each event, and no acknowledgement. */
  async bare() {
    const socket = new XPublisher({ sendHighWaterMark: 0 });
    const encoder = new Encoder();
    socket.connect(listen);
    await socket.receive();
    for (let i = 0; i < events; i++) {
      const event = { value: i % 4 === 0, variant: variants[i % keys], country: "DE" };
      await socket.send(["checkout", Buffer.from(encoder.encodeSharedRef(event))]);
    }
    while ((await accepted()) < before + events) await sleep(5);
    socket.close();
  },
};

const [start, startCpu] = [performance.now(), process.cpuUsage()];
await ways[way]();
const { user, system } = process.cpuUsage(startCpu);
console.log(JSON.stringify({ seconds: (performance.now() - start) / 1e3, cpu_seconds: (user + system) / 1e6 }));
await client.close();

// Compiled, never run.

import { type ByCategory, Client, InDoubt, Rejected, TimeoutError, watch } from "updater-client";

await using client = new Client("tcp://127.0.0.1:7401", { timeout: 1000, onError: (error) => console.log(error.code) });
client.observe("checkout", 15, {
  trials: 35,
  variant: "A",
  user: 7n,
  time: new Date(),
  country: undefined,
}) satisfies boolean;
try {
  await client.flush({ timeout: 1000 });
} catch (error) {
  if (error instanceof Rejected) error.reasons.bad_label.count satisfies number;
  if (error instanceof InDoubt) error.rejected?.count satisfies number | undefined;
  if (error instanceof TimeoutError) error.code satisfies string;
}

const [row] = await client.summary("checkout", { by: ["variant"], where: { country: ["DE", "FR"] } });
row.total satisfies number;
row.quantiles?.["0.99"].upper satisfies number | null | undefined;
(await client.summary<ByCategory>("status"))[0].mean["200"] satisfies number | null;
(await client.status()).streams.checkout.accepted satisfies number;
(await client.request<number>("probability", { stream: "checkout", below: 0.5 })) satisfies number;
(await client.stop("price", { release: "2.4" }))[0].metrics?.errors.arms.B.guardrail satisfies string | undefined;
for await (const rows of watch("tcp://127.0.0.1:7403", "checkout")) rows[0].labels.variant satisfies string;

// @ts-expect-error: a mean may be null
row.mean satisfies number;
// @ts-expect-error: only the fields named are there
(await client.summary("checkout", { fields: ["mean"] }))[0].n satisfies number;
// @ts-expect-error: an event is flat
client.observe("checkout", true, { variant: { name: "A" } });
// @ts-expect-error: a misspelt option
await client.summary("checkout", { were: {} });
// @ts-expect-error: a timeout is a number
await client.flush({ timeout: "5s" });

import { expect, test } from "vitest";
import { fill, reopen, startWorker } from "./kills.js";
import { counts, deadLetters, eventually, only, text, work } from "./support.js";

test("a job that kills its worker is a dead letter after its attempts, and its neighbours are not", async () => {
  const dataDir = await fill(["innocent", "poison", "innocent"]);
  const options = { attempts: 2, leaseMs: 2000 };
  for (let attempt = 1; attempt <= 2; attempt++) {
    const { signal, stdout } = await startWorker(dataDir, options).exited;
    expect([signal, stdout]).toEqual(["SIGKILL", expect.stringMatching(/poison\n$/)]);
  }
  const { store, topic } = await reopen(dataDir);
  const seen = [];
  await work(topic, ({ value }) => seen.push(text(value)), options);
  await eventually(() => counts(topic)).toEqual(only({ dead: 1 }));
  expect(seen).toEqual(["innocent"]);
  expect(await deadLetters(store, topic)).toMatchObject([
    { value: "poison", "tierline-attempts": "2", "tierline-reason": expect.stringContaining("crashed") },
  ]);
}, 120_000);

import { randomBytes } from "node:crypto";
import { setImmediate as nextTurn } from "node:timers/promises";
import { MemoryChunkStorage, openStore } from "@tierline/core";
import { counted, noCounts } from "./counted.js";

const RECORD_BYTES = 1000;
const STREAMS = 8;
const TICK_MS = 5;
/** S3 Standard in us-east-1, in dollars for each request. Deletes are free. */
const PRICES = { writes: 0.005 / 1000, reads: 0.0004 / 1000 };
const SECONDS_PER_MONTH = 30 * 24 * 3600;

/** On a simulated clock, since repacking and snapshots take minutes to come round. */
export async function count({ commitIntervalMs, megabytesPerSecond, minutes }) {
  const counts = noCounts();
  const storage = counted(new MemoryChunkStorage(), counts);
  const clock = steppedClock();
  const store = await openStore({
    storageImplementation: "counted",
    bindings: [
      { name: "counted", apiVersion: 1, createFactory: () => ({ createChunkStorage: () => storage }) },
    ],
    durability: "remote",
    commitIntervalMs,
    clock,
  });
  const streams = await clock.runUntil(
    Promise.all(Array.from({ length: STREAMS }, (_, index) => store.createStream(`s${index}`))),
  );
  Object.assign(counts, noCounts());

  const record = randomBytes(RECORD_BYTES);
  let [sent, acknowledged] = [0, 0];
  const acknowledge = () => acknowledged++;
  for (let elapsedMs = 0; elapsedMs < minutes * 60_000; elapsedMs += TICK_MS) {
    while (sent * RECORD_BYTES < elapsedMs * megabytesPerSecond * 1000)
      void streams[sent++ % STREAMS].append(record).then(acknowledge);
    await clock.step();
  }
  const [writesPerSecond, readsPerSecond] = [counts.writes, counts.reads].map((all) => all / minutes / 60);
  await clock.runUntil(store.collectGarbage().then(() => store.close()));
  return {
    writesPerSecond,
    readsPerSecond,
    ...(sent > 0 && { uploadedPerAppended: counts.bytes / (sent * RECORD_BYTES) }),
    dollarsPerMonth: (writesPerSecond * PRICES.writes + readsPerSecond * PRICES.reads) * SECONDS_PER_MONTH,
    check: { expected: sent, actual: acknowledged },
  };
}

function steppedClock() {
  const startedAt = Date.now();
  const timers = new Set();
  let now = 0;
  const clock = {
    now: () => startedAt + now,
    monotonic: () => now,
    defer: (callback) => void setImmediate(() => callback()),
    setTimer(callback, delayMs) {
      const timer = { at: now + delayMs, callback };
      timers.add(timer);
      return () => timers.delete(timer);
    },
    async step() {
      now += TICK_MS;
      for (const timer of timers) if (timer.at <= now && timers.delete(timer)) timer.callback();
      await nextTurn();
    },
    async runUntil(promise) {
      const pending = Symbol("pending");
      while ((await Promise.race([promise, Promise.resolve(pending)])) === pending) await clock.step();
      return promise;
    },
  };
  return clock;
}

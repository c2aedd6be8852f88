import { once } from "node:events";
import { openStore, TierlineError } from "@tierline/core";
import { silentLogger as logger } from "@tierline/core/internal";
import { expect, onTestFinished, test, vi } from "vitest";
import { systemOf } from "../../packages/core/src/streams/system.js";
import { counts, eventually, gate, numbers, only, work } from "./support.js";

async function open() {
  const store = await openStore({ storageImplementation: "memory", logger });
  onTestFinished(() => store.close());
  return { store, topic: await store.createTopic("jobs") };
}

test("a job that blocks the event loop past its lease uses up its attempts", async () => {
  const { topic } = await open();
  await topic.append("blocks");
  const leaseMs = 1000;
  const [again, attempts] = [gate(), []];
  const handler = async (_, { attempt, signal }) => {
    if (attempts.push(attempt) > 1) return again.open();
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, leaseMs * 1.5);
    await once(signal, "abort");
    throw signal.reason;
  };
  await work(topic, handler, { leaseMs });
  await again.opened;
  expect(attempts).toEqual([1, 2]);
});

test("quick jobs share their writes, even one at a time", async () => {
  const { store, topic } = await open();
  await topic.appendBatch(numbers(1000));
  const calls = vi.spyOn(systemOf(store), "queue");
  await work(topic, () => {}, { concurrency: 1 });
  await eventually(() => counts(topic)).toEqual(only());
  expect(calls.mock.calls.length).toBeGreaterThan(1000 / 33);
  expect(calls.mock.calls.length).toBeLessThan(1000 / 2);
});

test("a job that waits for its key does not keep its neighbours' bytes in memory", async () => {
  const { topic } = await open();
  const large = numbers(20).map((key) => ({ key, value: Buffer.alloc(10_000) }));
  await topic.appendBatch([{ key: "busy", value: "first" }, { key: "busy", value: "second" }, ...large]);
  const busy = gate();
  let keptBytes;
  const handler = async ({ offset, value }) => {
    if (offset === 0n) await busy.opened;
    if (offset === 1n) keptBytes = value.buffer.byteLength;
  };
  await work(topic, handler, { ordering: "key" });
  await eventually(() => counts(topic)).toEqual(only({ running: 1, waiting: 1 }));
  busy.open();
  await eventually(() => counts(topic)).toEqual(only({}));
  expect(keptBytes).toBeLessThan(100_000);
});

test("an output that no transaction can reach ends the worker, and buries no job", async () => {
  const [{ store, topic }, other] = [await open(), await open()];
  await topic.append("job");
  const handler = (_, { transaction }) => transaction.append(other.topic, "x");
  const { done } = await work(topic, handler, { exactlyOnce: true, attempts: 1 });
  await expect(done).rejects.toMatchObject({ code: "TRANSACTION_UNSUPPORTED" });
  expect((await store.listTopics()).map(({ name }) => name)).toEqual(["jobs"]);
});

test("a commit that the store aborts costs the job no attempt", async () => {
  const { store, topic } = await open();
  await topic.append("job");
  const commit = vi.spyOn(systemOf(store), "commit");
  commit.mockRejectedValue(new TierlineError("TRANSACTION_ABORTED", "Injected."));
  await work(topic, () => {}, { exactlyOnce: true, attempts: 1, onError: () => commit.mockRestore() });
  await eventually(async () => (await topic.lag("g"))[0].records).toBe(0n);
  expect(await counts(topic)).toEqual(only());
});

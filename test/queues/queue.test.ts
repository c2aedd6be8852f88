import { once } from "node:events";
import { setImmediate as nextTurn } from "node:timers/promises";
import { connect } from "@tierline/client";
import { consume, openStore } from "@tierline/core";
import { silentLogger as logger } from "@tierline/core/internal";
import { startServer } from "@tierline/server";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { startProxy, temporaryDirectory, uniqueName } from "../support/index.js";
import { counts, deadLetters, eventually, gate, numbers, only, text, work } from "./support.js";

let embedded;
let server;
let client;
beforeAll(async () => {
  embedded = await openStore({ dataDir: temporaryDirectory(), shards: 3, logger });
  server = await startServer(embedded, { port: 0, logger });
  client = await connect(server.url, { logger });
});
afterAll(async () => {
  await client?.close();
  await server?.close();
  await embedded?.close();
});

describe.each([
  ["embedded", () => embedded],
  ["through connect(url)", () => client],
])("a queue, %s", (_, store) => {
  const create = (options) => store().createTopic(uniqueName("jobs"), options);

  test("workers share one partition, and a slow job holds nothing back", async () => {
    const topic = await create();
    const [slow, both] = [gate(), gate()];
    const seen = [[], []];
    for (const own of seen) {
      const handler = async ({ value }) => {
        own.push(text(value));
        if (seen.every((each) => each.length > 0)) both.open();
        await (text(value) === "0" ? slow : both).opened;
      };
      await work(topic, handler, { concurrency: 8 });
    }
    await topic.appendBatch(numbers(300));
    await eventually(() => counts(topic)).toEqual(only({ running: 1 }));
    await eventually(() => seen.flat().sort((a, b) => a - b)).toEqual(numbers(300));
    await eventually(() => topic.lag("g")).toMatchObject([{ records: 1n, committedOffset: 0n }]);
    slow.open();
    await eventually(() => topic.lag("g")).toMatchObject([{ records: 0n, committedOffset: 300n, ageMs: 0 }]);
    expect(await topic.groups()).toEqual(["g"]);
  });

  test("jobs that were taken ahead of a slow one come back, with their places and their attempts", async () => {
    const topic = await create();
    await topic.appendBatch(numbers(300));
    const [slow, seen] = [gate(), []];
    const handler = ({ value }, { attempt }) =>
      seen.push([text(value), attempt]) === 200 ? slow.opened : undefined;
    await work(topic, handler, { concurrency: 1 });
    await eventually(() => counts(topic)).toEqual(only({ running: 1, waiting: 100 }));
    slow.open();
    await eventually(() => seen).toEqual(numbers(300).map((value) => [value, 1]));
  });

  test("one slot serves every partition, and is never exceeded", async () => {
    const topic = await create({ partitions: 5 });
    await topic.appendBatch(numbers(40).map((value) => ({ value, partition: value % 5 })));
    const order = [];
    let [running, most] = [0, 0];
    const handler = async ({ partition }) => {
      most = Math.max(most, ++running);
      order.push(partition);
      await nextTurn();
      running--;
    };
    await work(topic, handler, { concurrency: 1 });
    await eventually(() => order.length).toBe(40);
    expect([most, new Set(order.slice(0, 5)).size]).toEqual([1, 5]);
  });

  test("each key has one job running, in order, across workers and retries", async () => {
    const topic = await create({ partitions: 2 });
    await topic.appendBatch(numbers(200).map((value) => ({ key: `k${value % 7}`, value })));
    const [busy, done, overlaps] = [new Set(), {}, []];
    async function handler({ key, value }, { attempt }) {
      const name = text(key);
      if (busy.has(name)) overlaps.push(name);
      busy.add(name);
      await nextTurn();
      busy.delete(name);
      if (text(value) % 10 === 3 && attempt === 1) throw new Error("again");
      (done[name] ??= []).push(text(value));
    }
    await Promise.all([1, 2].map(() => work(topic, handler, { ordering: "key", concurrency: 3 })));
    await eventually(() => Object.values(done).flat().length).toBe(200);
    expect(overlaps).toEqual([]);
    for (let key = 0; key < 7; key++)
      expect(done[`k${key}`]).toEqual(numbers(200).filter((n) => n % 7 === key));
  });

  test("a job runs no earlier than its time, and waiting takes no slot", async () => {
    const topic = await create();
    const soon = Date.now() + 300;
    await topic.appendBatch([
      { value: "year", deliverAt: Date.now() + 365 * 86_400_000 },
      { value: "soon", deliverAt: new Date(soon) },
      "retry",
      "now",
    ]);
    const ranAt = {};
    function handler({ value }, { attempt, retryAt }) {
      if (text(value) === "retry" && attempt === 1) return retryAt(soon + 100);
      ranAt[text(value)] = Date.now();
    }
    await work(topic, handler, { concurrency: 1 });
    await eventually(() => Object.keys(ranAt).sort()).toEqual(["now", "retry", "soon"]);
    expect(ranAt.soon).toBeGreaterThanOrEqual(soon);
    expect(ranAt.retry).toBeGreaterThanOrEqual(soon + 100);
    await eventually(() => counts(topic)).toEqual(only({ delayed: 1 }));
  });

  test("dead jobs keep their cause, and go back to their own group alone, clean", async () => {
    const topic = await create({ retention: { maxAgeMs: "7d" } });
    await topic.appendBatch(["throws", "final", "hangs"].map((value) => ({ value, headers: { mine: "1" } })));
    const other = [];
    await work(topic, ({ value }) => other.push(text(value)), { group: "other" });
    const mended = [];
    let isMended = false;
    async function handler({ value, headers, offset }, { attempt, signal, fail }) {
      if (isMended) mended.push([offset, attempt, headers.map(([name]) => name)]);
      else if (text(value) === "final") fail(new Error("no such user"));
      else if (text(value) === "hangs") await once(signal, "abort");
      else throw new Error("declined");
    }
    await work(topic, handler, { attempts: 3, timeoutMs: 30 });
    await eventually(() => counts(topic)).toEqual(only({ dead: 3 }));
    const letters = (await deadLetters(store(), topic)).sort(
      (a, b) => a["tierline-offset"] - b["tierline-offset"],
    );
    expect(letters).toMatchObject([
      {
        "tierline-reason": "declined",
        "tierline-attempts": "3",
        "tierline-stack": expect.stringContaining("handler"),
      },
      { "tierline-reason": "no such user", "tierline-attempts": "1" },
      { "tierline-reason": expect.stringContaining("longer than 30 ms"), "tierline-attempts": "3" },
    ]);
    const stream = await store().openStream(`topics/${topic.name}.dead-letter/0`);
    expect((await stream.info()).retention).toEqual({ maxAgeMs: 7 * 86_400_000 });

    isMended = true;
    expect(await topic.redrive("g", { offsets: [1n, 9n] })).toBe(1);
    await eventually(() => mended).toEqual([[1n, 1, ["mine"]]]);
    // The dead letter has outlived the record.
    await (await store().openStream(`topics/${topic.name}/0`)).truncate(1);
    expect(await topic.redrive("g")).toBe(2);
    await eventually(() => mended.toSorted(([a], [b]) => Number(a - b))).toEqual(
      [0n, 1n, 2n].map((offset) => [offset, 1, ["mine"]]),
    );
    await eventually(() => counts(topic)).toEqual(only());
    expect([await topic.redrive("g"), other.length]).toEqual([0, 3]);
  });

  test("its description lists the busy workers and the waiting ones", async () => {
    const topic = await create({ partitions: 2 });
    await topic.append({ value: "slow", partition: 1 });
    const slow = gate();
    const listed = async () => (await topic.describeGroup("g")).members.map(({ partitions }) => partitions);
    const busy = await work(topic, () => slow.opened, { concurrency: 1 });
    await eventually(() => counts(topic)).toEqual(only({ running: 1 }));
    expect(await listed()).toEqual([expect.arrayContaining([1])]);
    await work(topic, () => {});
    await eventually(listed).toHaveLength(2);
    slow.open();
    await busy.stop();
    await eventually(listed).toEqual([[0, 1]]);
  });

  test("it can be paused, resumed and reset", async () => {
    const topic = await create();
    const seen = [];
    await work(topic, ({ value }) => seen.push(text(value)));
    await topic.pause("g");
    await topic.appendBatch(["a", "b", { value: "later", deliverAt: Date.now() + 3_600_000 }]);
    expect(await topic.lag("g")).toMatchObject([{ queue: { waiting: 2, delayed: 1, paused: true } }]);
    await work(topic, () => {}, { group: "witness" });
    await eventually(() => counts(topic, "witness")).toEqual(only({ delayed: 1 }));
    expect(seen).toEqual([]);
    await topic.resume("g");
    await eventually(() => counts(topic)).toEqual(only({ delayed: 1 }));
    await topic.reset("g", 1n);
    await eventually(() => seen).toEqual(["a", "b", "b"]);
    await eventually(() => counts(topic)).toEqual(only({ delayed: 1 }));
  });

  test("a stop waits for running jobs, whose leases are renewed meanwhile", async () => {
    const topic = await create();
    await topic.appendBatch(["a", "b"]);
    const [finish, seen] = [gate(), []];
    const handler = ({ value }, { attempt }) => (seen.push([text(value), attempt]), finish.opened);
    const worker = await work(topic, handler, { concurrency: 1, leaseMs: 1500 });
    await eventually(() => seen.length).toBe(1);
    const [stopped, lapsesAt] = [worker.stop(), Date.now() + 1700];
    await eventually(() => Date.now()).toBeGreaterThan(lapsesAt);
    finish.open();
    await stopped;
    expect([seen, await counts(topic)]).toEqual([[["a", 1]], only({ waiting: 1 })]);
  });

  test("what cannot work is refused", async () => {
    const topic = await create();
    const refuses = (call, code, words = "") =>
      expect(call).rejects.toMatchObject({ code, message: expect.stringContaining(words) });
    const handler = () => {};
    await topic.append("a");
    await work(topic, handler, { ordering: "key" });
    await refuses(consume(topic, { group: "g", handler }), "GROUP_MISMATCH", "queue: true");
    const ordinary = await consume(topic, { group: "plain", handler });
    await eventually(() => topic.groups()).toEqual(["g", "plain"]);
    await ordinary.stop();
    await refuses(work(topic, handler, { group: "plain" }), "GROUP_MISMATCH", "ordinary");
    await refuses(topic.redrive("plain"), "GROUP_MISMATCH");
    await refuses(topic.pause("nobody"), "GROUP_NOT_FOUND");
    await refuses(topic.redrive("g", { offset: [1n] }), "INVALID_CONFIG", "offset");
    await refuses(consume(topic, { group: "h", handler, timeoutMs: 5 }), "INVALID_CONFIG", "queue: true");
    await refuses(work({ name: "kafka" }, handler), "INVALID_ARGUMENT", "Kafka");
  });

  test("deleting the topic ends its workers", async () => {
    const topic = await create();
    const worker = await work(topic, () => {});
    await store().deleteTopic(topic.name);
    await expect(worker.done).rejects.toMatchObject({ code: "TOPIC_NOT_FOUND" });
  });
});

test("a worker that is cut off loses its job, and cannot finish it", async () => {
  const proxy = await startProxy(new URL(server.url).origin);
  const distant = await connect(proxy.url, { logger });
  onTestFinished(() => distant.close().finally(() => proxy.stop()));
  const topic = await embedded.createTopic("cut-off");
  await topic.append("a");
  const [late, successor, deliveries] = [gate(), gate(), []];
  const holdUntil =
    ({ opened }) =>
    (_, delivery) => (deliveries.push(delivery), opened);
  const stale = await work(await distant.openTopic("cut-off"), holdUntil(late), {
    leaseMs: 1000,
    concurrency: 1,
  });
  await eventually(() => deliveries.length).toBe(1);
  await proxy.cutOff();
  await work(topic, holdUntil(successor));
  await eventually(() => deliveries.map(({ attempt }) => attempt)).toEqual([1, 2]);
  expect(deliveries[0].signal.reason).toMatchObject({ code: "LEASE_LOST" });
  proxy.restore();
  late.open();
  await stale.stop();
  expect(await counts(topic)).toEqual(only({ running: 1 }));
  successor.open();
});

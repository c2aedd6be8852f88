import { MemoryChunkStorage, openStore } from "@tierline/core";
import { collect } from "@tierline/core/internal";
import { describe, expect, test, vi } from "vitest";
import { numbered, text } from "../../../../test/support/store-suite.js";
import { Residents } from "../../src/store/state/residents.js";
import { feedPartitionName } from "../../src/streams/names.js";
import { systemOf } from "../../src/streams/system.js";
import { on } from "../segments/support.js";

const name = feedPartitionName(0, "all");
const setUp = () => ({ ...on(new MemoryChunkStorage()), durability: "remote" as const, commitIntervalMs: 0 });

async function makeFeed(store) {
  await systemOf(store).create(name, { feed: { prefix: "o-" } });
  await expect
    .poll(async () => (await systemOf(store).describe({ name })).feed?.isReady, { timeout: 30_000 })
    .toBe(true);
}

async function readFeed(store, options = {}) {
  const pages = await collect(systemOf(store).read({ name }, options));
  return pages.flatMap(({ records }) => records);
}

const valuesOf = (records) => records.map(({ value }) => text(value));

test("a feed has what came before it by time, each stream in order, and then the order of the log", async () => {
  const options = setUp();
  let store = await openStore(options);
  const at = (timestamp, value) => ({ timestamp, value });
  const a = await store.createStream("o-a", { records: [at(10, "a0"), at(40, "a1"), at(5, "a2")] });
  const b = await store.createStream("o-b", { records: [at(20, "b0"), at(50, "b1")] });
  await store.createStream("other", { records: ["no"] });
  const making = makeFeed(store);
  const live = numbered(3000);
  await Promise.all(live.map((value, index) => (index % 3 === 0 ? a : b).append(at(100 + index, value))));
  await making;
  const all = ["a0", "b0", "a1", "a2", "b1", ...live];
  const follower = await openStore({ ...options, readOnly: true });
  for (const reader of [store, follower]) expect(valuesOf(await readFeed(reader))).toEqual(all);
  await follower.close();

  await store.close();
  store = await openStore(options);
  await store.createStream("o-c", { records: ["c0"] });
  expect(valuesOf(await readFeed(store, { from: 1020 }))).toEqual([...all.slice(1020), "c0"]);
  expect(await readFeed(store, { from: 4, to: 5 })).toMatchObject([
    { sequenceNumber: 4, origin: { stream: "o-b", sequenceNumber: 1 } },
  ]);
  expect(await Promise.all([30, 2600].map((time) => systemOf(store).findTime({ name }, time)))).toEqual([
    2, 2505,
  ]);

  await (await store.openStream("o-b")).delete();
  await (await store.openStream("o-a")).truncate(1002);
  expect(
    (await readFeed(store)).map(({ sequenceNumber, value }) => `${sequenceNumber} ${text(value)}`),
  ).toEqual(["3002 r2997", "3005 c0"]);
  await store.close();
});

test("a transaction's records enter a feed when it commits, and never if it aborts", async () => {
  const store = await openStore(setUp());
  const system = systemOf(store);
  await makeFeed(store);
  const [a, b] = await Promise.all(["o-a", "o-b"].map((stream) => store.createStream(stream)));
  const mark = (id) => ({ id, expiresAt: Date.now() + 60_000 });
  await system.write([{ stream: a, records: ["kept"], transaction: mark("1") }]);
  await system.write([{ stream: a, records: ["dropped"], transaction: mark("2") }]);
  await a.append("behind");
  await b.append("first");
  expect(valuesOf(await readFeed(store))).toEqual(["first"]);
  await system.write([
    { stream: a, decide: { id: "2", commit: false } },
    { stream: a, decide: { id: "1", commit: true } },
  ]);
  expect(valuesOf(await readFeed(store))).toEqual(["first", "kept", "behind"]);

  await store.collectGarbage();
  expect(valuesOf(await readFeed(store))).toEqual(["first", "kept", "behind"]);
  const stored = await collect(system.read(a, { uncommitted: true }));
  expect(valuesOf(stored.flatMap(({ records }) => records))).toEqual(["kept", "behind"]);
  await store.close();
});

describe.each(["before", "after"])(
  "a feed made %s the records of 600 streams that are not in memory",
  (when) => {
    const names = numbered(600).map((id) => `o-${id}`);
    const all = [0, 1, 2].flatMap((round) => names.map((stream) => `${stream} ${round}`));
    const linesOf = (records) =>
      records.map(({ origin, value }) => {
        expect(text(value)).toBe(`${origin.stream} ${origin.sequenceNumber}`);
        return text(value);
      });

    async function reopened() {
      const options = { ...setUp(), flushIntervalMs: "1h", maintenanceIntervalMs: "1h" };
      const store = await openStore(options);
      if (when === "before") await makeFeed(store);
      const streams = await Promise.all(names.map((stream) => store.createStream(stream)));
      for (const round of [0, 1, 2]) {
        const record = (stream) => ({ key: `${round}`, value: `${stream.name} ${round}`, timestamp: round });
        await Promise.all(streams.map((stream) => stream.append(record(stream))));
        await store.flush();
      }
      if (when === "after") await makeFeed(store);
      await store.close();
      return { options, store: await openStore(options) };
    }

    test("is read without loading them", async () => {
      const { store } = await reopened();
      const pin = vi.spyOn(Residents.prototype, "pin");
      const records = await readFeed(store, { withAge: true });
      expect(linesOf(records)).toEqual(all);
      expect(records.every(({ storedAt }, at) => storedAt > 2 && records[at].sequenceNumber === at)).toBe(
        true,
      );
      const pinned = pin.mock.calls.flat();
      expect([pinned.includes(name), names.filter((stream) => pinned.includes(stream))]).toEqual([true, []]);
      await store.close();
    });

    test("lacks what was removed, whether or not tier 2 knows of that", async () => {
      let { store, options } = await reopened();
      const open = (index) => store.openStream(names[index]);
      await (await open(0)).eraseKey("1");
      await (await open(1)).delete();
      await (await open(2)).delete();
      await store.createStream(names[2]);
      await (await open(3)).truncate(2);
      const isGone = /^o-r(0 1|[12] .|3 [01])$/;
      const left = all.filter((line) => !isGone.test(line));
      expect(linesOf(await readFeed(store))).toEqual(left);
      await store.close();
      store = await openStore(options);
      expect(linesOf(await readFeed(store))).toEqual(left);
      await store.close();
    });

    test("is whole for a follower whose chunks have been rewritten", async () => {
      const { store, options } = await reopened();
      const follower = await openStore({ ...options, readOnly: true, pollIntervalMs: "1h" });
      await (await store.openStream(names[0])).delete();
      await store.collectGarbage({ purge: true });
      const isOther = (line) => !line.startsWith("o-r0 ");
      expect(linesOf(await readFeed(follower))).toEqual(all.filter(isOther));
      await Promise.all([store.close(), follower.close()]);
    });
  },
);

test("a shard takes 64 feeds, and one more once one is deleted", async () => {
  const store = await openStore({ storageImplementation: "memory" });
  const create = (feed) => systemOf(store).create(feedPartitionName(0, feed), { feed: { prefix: "" } });
  const made = await Promise.allSettled(numbered(65).map(create));
  expect(made.filter(({ status }) => status === "rejected")).toMatchObject([
    { reason: { code: "TOO_MANY_FEEDS" } },
  ]);
  await (await create("r0")).delete();
  expect(await create("another")).toMatchObject({ name: feedPartitionName(0, "another") });
  await store.close();
});

test("a feed of records that fill several windows gives each once, at its offset", async () => {
  const store = await openStore({ storageImplementation: "memory" });
  await makeFeed(store);
  const streams = await Promise.all(["o-a", "o-b"].map((stream) => store.createStream(stream)));
  for (const value of numbered(24)) await streams[value.length % 2].append(value.padEnd(1_000_003));
  const read = await readFeed(store);
  expect(read.map(({ sequenceNumber, value }) => `r${sequenceNumber} ${text(value).trim()}`)).toEqual(
    numbered(24).map((value) => `${value} ${value}`),
  );
  await store.close();
});

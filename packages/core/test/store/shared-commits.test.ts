import { MemoryChunkStorage, openStore } from "@tierline/core";
import { expect, onTestFinished, test } from "vitest";
import { numbered } from "../../../../test/support/store-suite.js";
import { intercept, on } from "../segments/support.js";

const COUNT = 500;

const createStreams = (store, options) =>
  Promise.all(numbered(COUNT).map((name) => store.createStream(`s${name}`, options)));
const createTopic = (store, partitions = COUNT) => store.createTopic("t", { partitions });

/** Each prepares the store, and gives the work whose commits are counted. */
const LOOPS = {
  async retention(store) {
    const streams = await createStreams(store, { records: ["old", "new"], retention: { maxBytes: 15 } });
    return async () => {
      await store.collectGarbage();
      for (const stream of streams) expect(await stream.info()).toMatchObject({ firstSequenceNumber: 1 });
    };
  },
  "creating a topic": (store) => () => createTopic(store),
  async "deleting a topic"(store) {
    await createTopic(store);
    return () => store.deleteTopic("t");
  },
  async "growing a topic"(store) {
    const topic = await createTopic(store, COUNT / 2);
    return () => topic.grow(COUNT);
  },
  async "changing a topic's retention"(store) {
    const topic = await createTopic(store);
    return () => topic.setRetention({ maxBytes: 1000 });
  },
  async "resetting a group"(store) {
    const topic = await createTopic(store);
    return () => topic.reset("g", "earliest");
  },
  async "a transaction"(store) {
    const streams = await createStreams(store, {});
    return () => store.transaction((each) => Promise.all(streams.map((stream) => each.append(stream, "x"))));
  },
  async "making a feed"(store) {
    await createStreams(store, { records: ["x"] });
    return () => store.createFeed("f", { prefix: "s" });
  },
};

test.each(Object.keys(LOOPS))("%s takes fewer than 100 commits for 500 streams", async (loop) => {
  const chunks = intercept(new MemoryChunkStorage());
  const store = await openStore({ ...on(chunks), durability: "remote", commitIntervalMs: 5 });
  onTestFinished(() => store.close());
  const work = await LOOPS[loop](store);
  await store.flush();
  chunks.creates.length = 0;
  await work();
  expect(chunks.creates.filter((name) => name.includes("/wal/log/")).length).toBeLessThan(100);
});

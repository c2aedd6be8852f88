import { cpSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { MemoryChunkStorage, openStore, TierlineError } from "@tierline/core";
import { collect } from "@tierline/core/internal";
import { expect, test } from "vitest";
import { temporaryDirectory } from "../../../../test/support/index.js";
import { numbered, readTexts } from "../../../../test/support/store-suite.js";
import { intercept, on } from "../segments/support.js";

const LARGE = numbered(20).map((name) => name.padEnd(100_000));

/** A store with 2 MB in the stream `old`, on a binding that `fill` leaves with no byte to spare. */
async function setUp(overrides = {}) {
  const chunks = intercept(new MemoryChunkStorage());
  const used = async () => (await collect(chunks.list(""))).reduce((sum, { size }) => sum + size, 0);
  const fill = async () => {
    const capacity = await used();
    chunks.onCreate = async (_, proceed, data) => {
      if ((await used()) + data.length > capacity) throw new TierlineError("STORAGE_FULL", "injected");
      await proceed();
    };
  };
  const options = { ...on(chunks), dataDir: temporaryDirectory(), ...overrides };
  const store = await openStore(options);
  const old = await store.createStream("old", { records: LARGE });
  await store.flush();
  return { store, old, options, fill, chunks };
}

test.each(["delete", "truncate"])(
  "a %s frees a full binding, though it waits behind records that do not fit",
  async (call) => {
    const { store, old, options, fill } = await setUp();
    await fill();
    await old.append("last");
    await store.createStream("new", { records: LARGE.slice(0, 10) });
    await expect(store.flush()).rejects.toMatchObject({ code: "STORAGE_FULL" });

    await (call === "delete" ? old.delete() : old.truncate(20));
    await store.flush();
    await (await store.openStream("new")).append("after");
    await store.close();
    const again = await openStore(options);
    expect(await readTexts(await again.openStream("new"))).toEqual([...LARGE.slice(0, 10), "after"]);
    const left = await again.openStream("old").then(readTexts, ({ code }) => code);
    expect(left).toEqual(call === "delete" ? "STREAM_NOT_FOUND" : ["last"]);
    await again.close();
  },
);

test("what a fork that is not yet tiered needs is not given up for room", async () => {
  const { store, old, fill } = await setUp();
  await fill();
  const fork = await old.fork("fork", { records: [LARGE[0], LARGE[1]] });
  await old.delete();
  await expect(store.flush()).rejects.toMatchObject({ code: "STORAGE_FULL" });
  expect(await readTexts(fork)).toEqual([...LARGE, LARGE[0], LARGE[1]]);
  await store.close().catch(() => {});
});

test.each(["local", "remote"])(
  "a %s store opens on a full binding, and takes records once a delete has freed it",
  async (durability) => {
    const { store, options, fill } = await setUp({ durability, appendTimeoutMs: 200 });
    await store.close();
    await fill();
    const again = await openStore(options);
    await expect(again.createStream("new", { records: ["x"] })).rejects.toMatchObject({
      code: "STORAGE_FULL",
    });
    await (await again.openStream("old")).delete();
    await again.collectGarbage({ graceMs: 0 });
    await expect.poll(() => again.status(), { timeout: 30_000 }).toMatchObject({ writable: true });
    expect(await readTexts(await again.createStream("new", { records: LARGE.slice(0, 5) }))).toHaveLength(5);
    await again.close();
  },
);

/** Leaves 1 MB of the stream `new` in the log of a closed store, whose binding is full. */
async function setUpBacklog(overrides) {
  const parts = await setUp(overrides);
  await parts.fill();
  const added = await parts.store.createStream("new");
  for (const record of LARGE.slice(0, 10)) await added.append(record);
  await expect(parts.store.close()).rejects.toMatchObject({ code: "STORAGE_FULL" });
  return { ...parts, logs: join(parts.options.dataDir, "log", "0") };
}

test.each([{}, { shards: 3 }, { memoryBudgetBytes: "2MiB", chunkSizeBytes: "256KiB" }])(
  "a store opens with a backlog that its full binding cannot take, and a delete frees it (%j)",
  async (overrides) => {
    const { options, logs } = await setUpBacklog(overrides);
    const reader = await openStore(options);
    expect(await readTexts(await reader.openStream("new"))).toEqual(LARGE.slice(0, 10));
    await expect(reader.close()).rejects.toMatchObject({ code: "STORAGE_FULL" });

    const store = await openStore(options);
    expect(readdirSync(logs)).toHaveLength(1);
    await (await store.openStream("old")).delete();
    // In another shard than the backlog, it is tiered in its turn, and only a collection frees its chunks.
    await store.collectGarbage({ graceMs: 0 }).catch(() => {});
    await expect.poll(() => store.flush().then(() => true), { timeout: 30_000 }).toBe(true);
    await store.close();
    const elsewhere = await openStore({ ...options, dataDir: temporaryDirectory() });
    expect(await readTexts(await elsewhere.openStream("new"))).toEqual(LARGE.slice(0, 10));
    await elsewhere.close();
  },
);

test.each(["before", "after"])(
  "an opening that ends %s it commits the copy of a backlog loses nothing, and leaves no second log",
  async (moment) => {
    const { options, logs, chunks } = await setUpBacklog();
    const [first] = readdirSync(logs);
    const whenFull = chunks.onCreate;
    const ended = temporaryDirectory();
    chunks.onCreate = async (name, proceed, data) => {
      if (readdirSync(logs).length === 1 || !name.includes("/table/log/"))
        return whenFull(name, proceed, data);
      cpSync(logs, ended, { recursive: true });
      if (moment === "after") await proceed().catch(() => {});
      throw new TierlineError("ACCESS_DENIED", "injected");
    };
    await openStore(options)
      .then((store) => store.close())
      .catch(() => {});
    cpSync(ended, logs, { recursive: true });
    expect(readdirSync(logs)).toEqual(expect.arrayContaining([first, expect.not.stringMatching(first)]));

    chunks.onCreate = (_, proceed) => proceed();
    const store = await openStore(options);
    expect(await readTexts(await store.openStream("new"))).toEqual(LARGE.slice(0, 10));
    await store.close();
    expect(readdirSync(logs)).toEqual([]);
  },
);

test("a running remote store logs the delete that frees its full binding", async () => {
  const { store, old, fill } = await setUp({ durability: "remote" });
  await fill();
  await old.delete();
  expect(await store.collectGarbage({ graceMs: 0 })).toMatchObject({ deletedChunks: 1 });
  expect(await readTexts(await store.createStream("new", { records: ["x"] }))).toEqual(["x"]);
  await store.close();
});

import { cpSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import {
  exportMetadata,
  importMetadata,
  MemoryChunkStorage,
  migrateStore,
  verifyStore,
} from "@tierline/core";
import { BufferLoan, collect, createContext, guardChunkStorage } from "@tierline/core/internal";
import { systemOf } from "@tierline/core/light";
import { expect, test } from "vitest";
import { temporaryDirectory } from "../../../../test/support/index.js";
import { numbered, readTexts, text } from "../../../../test/support/store-suite.js";
import { intercept, on } from "../segments/support.js";
import { encryption, filesIn, noise, using } from "../tools/support.js";

const REMOTE = { durability: "remote" as const, commitIntervalMs: 0, maintenanceIntervalMs: "1h" };
const fresh = (more = {}) => ({ ...REMOTE, dataDir: temporaryDirectory(), ...more });
const shardIn = ({ dataDir }, path) => join(dataDir, "storage/store/shards/0000", path);
const valuesOf = (name, round) =>
  numbered(10).map((at) => `${name}.${round}.${at}.${noise(at, 4000).toString("hex")}`);
const allOf = (name, rounds) => numbered(rounds).flatMap((_, round) => valuesOf(name, round));
const contents = (options, names) =>
  using(options, (store) => Promise.all(names.map(async (name) => readTexts(await store.openStream(name)))));
const filesWith = ({ dataDir }, marker) =>
  filesIn(dataDir).filter((path) => readFileSync(path).includes(marker));

/** Each round is a packet of 80 KB. */
async function fill(store, rounds, from = 0) {
  const stream = await store.createStream("a");
  for (let round = from; round < rounds; round++) await stream.appendBatch(valuesOf("a", round));
}

test.each([
  ["plain", {}],
  ["compressed and encrypted", { compression: "deflate", encryption }],
])("large pieces stay in the log's objects, %s, for every reader and tool", async (_, more) => {
  const options = fresh(more);
  await using(options, async (store) => {
    await fill(store, 36);
    await store.collectGarbage();
  });
  expect(filesIn(options.dataDir, "/data/")).toEqual([]);
  expect(await contents({ ...options, readOnly: true }, ["a"])).toEqual([allOf("a", 36)]);
  expect(await verifyStore(options)).toMatchObject({ ok: true, chunks: 36, orphans: [] });
  const copy = fresh(more);
  await migrateStore(options, copy);
  expect(await contents(copy, ["a"])).toEqual([allOf("a", 36)]);

  await using({ ...options, durability: "local" }, async (store) => {
    await (await store.openStream("a")).delete();
    expect(await store.collectGarbage({ graceMs: 0 })).toMatchObject({ deletedChunks: 36, waitingChunks: 0 });
  });
  expect(filesIn(options.dataDir, "/wal/log/")).toHaveLength(1);
});

test("an arranged packet is replayed with its streams in their order", async () => {
  const [options, crashed] = [fresh({ flushIntervalMs: "1h", chunkSizeBytes: "64KiB" }), fresh()];
  const values = numbered(8).map((name) => name.padEnd(1000));
  await using(options, async (store) => {
    await store.createFeed("all", { prefix: "s" });
    const streams = [await store.createStream("s0"), await store.createStream("s1")];
    await Promise.all(values.map((value, index) => streams[index % 2].append(value)));
    cpSync(options.dataDir, crashed.dataDir, { recursive: true });
  });
  expect(filesIn(options.dataDir, "/data/")).toEqual([]);
  await using(crashed, async (store) => {
    const records = await collect((await store.openFeed("all")).read(0));
    expect(records.map(({ value }) => text(value))).toEqual(values);
  });
});

test("a purge copies an object for a removed byte, and not for a producer's row", async () => {
  const options = fresh();
  await using(options, async (store) => {
    const stream = await store.createStream("a");
    const producer = { kind: "protocol" as const, id: "GONE-producer", epoch: 0, sequence: 0 };
    await systemOf(store).write([{ stream: { name: "a" }, records: valuesOf("a", 0), producer }]);
    await store.collectGarbage({ purge: true });
    expect(filesIn(options.dataDir, "/data/")).toEqual([]);

    const fork = await stream.fork("fork");
    const small = await store.createStream("small");
    const [named] = await Promise.all([store.createStream("GONE-name"), fork.appendBatch(valuesOf("a", 1))]);
    await Promise.all([small.append("GONE-record"), fork.appendBatch(valuesOf("a", 2))]);
    await store.collectGarbage();
    expect(filesWith(options, "GONE-").filter((path) => path.includes("/wal/log/"))).toHaveLength(3);
    await Promise.all([named.delete(), small.delete(), stream.delete()]);
    await store.collectGarbage({ purge: true });
    expect(filesWith(options, "GONE-")).toEqual([]);
  });
  expect(await contents(options, ["fork"])).toEqual([allOf("a", 3)]);
});

test("small pieces are copied once their extents have had their share of memory", async () => {
  const chunks = new MemoryChunkStorage();
  const options = { ...on(chunks), ...REMOTE, memoryBudgetBytes: "1MiB", chunkSizeBytes: "16KiB" };
  await using(options, async (store) => {
    const stream = await store.createStream("a");
    const copies = async (appends) => {
      for (let count = 0; count < appends; count++) await stream.append("x".repeat(200));
      await store.flush();
      return (await collect(chunks.list("store/shards/0000/data/"))).length;
    };
    expect(await copies(1024)).toBe(0);
    expect(await copies(1)).toBe(1);
    await stream.truncate(500);
    await store.flush();
    expect(await copies(1)).toBe(1);
  });
});

test("a follower that is far behind does not read the objects that are tiered", async () => {
  const chunks = new MemoryChunkStorage();
  const options = { ...REMOTE, chunkSizeBytes: "16KiB", pollIntervalMs: "1h" };
  const seen = intercept(chunks);
  await using({ ...on(chunks), ...options }, async (owner) => {
    const stream = await owner.createStream("a");
    await using({ ...on(seen), ...options, readOnly: true }, async (follower) => {
      await owner.flush();
      for (let count = 0; count < 300; count++) await stream.append("x".repeat(200));
      await owner.flush();
      seen.reads.length = 0;
      await follower.flush();
      expect(seen.reads.filter((name) => name.includes("/wal/log/")).length).toBeLessThan(100);
      expect(await readTexts(await follower.openStream("a"))).toHaveLength(300);
    });
  });
});

test("import counts newer log objects, and goes on without the log's markers", async () => {
  const options = fresh();
  await using(options, (store) => fill(store, 2));
  const { file } = await exportMetadata(options);
  await using(options, (store) => fill(store, 3, 2));
  rmSync(shardIn(options, "table"), { recursive: true });
  await expect(importMetadata(options, file)).rejects.toThrow("does not know 1 of");
  for (const folder of ["wal/epochs", "wal/snapshots"]) rmSync(shardIn(options, folder), { recursive: true });
  expect(await importMetadata(options, file, { discardNewer: true })).toMatchObject({ missingChunks: [] });
  await using(options, (store) => fill(store, 4, 2));
  expect(await contents(options, ["a"])).toEqual([allOf("a", 4)]);
  expect(await verifyStore(options)).toMatchObject({ ok: true, chunks: 4 });
});

test("verify names a damaged log object, and a lost log does not open", async () => {
  const options = fresh();
  await using(options, (store) => fill(store, 2));
  const [path] = filesIn(options.dataDir, "/wal/log/");
  writeFileSync(path, readFileSync(path).subarray(0, -1));
  const { damagedChunks } = await verifyStore(options);
  expect(damagedChunks.map(({ name }) => join(options.dataDir, "storage", name))).toEqual([path]);
  rmSync(shardIn(options, "wal"), { recursive: true });
  await expect(using(options, () => {})).rejects.toMatchObject({ code: "DATA_DAMAGED" });
});

test("verify lists a log object that landed after it was trimmed, and the next owner deletes it", async () => {
  const options = fresh();
  await using(options, (store) => fill(store, 2));
  const name = "wal/log/000000000001-000000000001";
  writeFileSync(shardIn(options, name), "a write that was given up on", { flag: "wx" });
  const orphans = [{ name: `store/shards/0000/${name}`, size: 28 }];
  expect(await verifyStore(options)).toMatchObject({ ok: true, chunks: 2, orphans });
  await using(options, (store) => store.collectGarbage());
  expect(await verifyStore(options)).toMatchObject({ ok: true, chunks: 2, orphans: [] });
});

test("the bytes of a write that was given up on are not lent again", async () => {
  const [inner, abandoned] = [new MemoryChunkStorage(), []];
  const create = (name, data) => {
    if (abandoned.length > 0) return inner.create(name, data);
    abandoned.push(data);
    return new Promise<void>(() => {});
  };
  const chunks = guardChunkStorage(
    { ...intercept(inner), create },
    { context: createContext(), timeoutMs: 1 },
  );
  const loan = new BufferLoan();
  await chunks.create("a", loan.take(1000_000).subarray(0, 10).fill(1));
  loan.end();
  loan.take(1000_000).fill(2);
  expect([...abandoned[0]]).toEqual(Array(10).fill(1));
});

test("a shard whose records all lie in its log is not taken for a new one when its table is lost", async () => {
  const options = fresh();
  await using(options, (store) => fill(store, 2));
  const { file } = await exportMetadata(options);
  for (const path of ["table", "../../opened"]) rmSync(shardIn(options, path), { recursive: true });
  await expect(using(options, () => {})).rejects.toThrow("tierline metadata import");
  await importMetadata(options, file);
  expect(await contents(options, ["a"])).toEqual([allOf("a", 2)]);
});

test("an unreadable remote log on which no record rests does not keep a local owner out", async () => {
  const options = fresh();
  await using(options, (store) => store.createStream("a", { records: ["small"] }));
  const [snapshot] = filesIn(options.dataDir, "/wal/snapshots/");
  writeFileSync(snapshot, readFileSync(snapshot).subarray(0, -1));
  expect(await contents({ ...options, durability: "local" }, ["a"])).toEqual([["small"]]);
});

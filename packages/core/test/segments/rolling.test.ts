import { randomBytes } from "node:crypto";
import { AsyncStorage, MemoryChunkStorage, MetadataTable, NoOpStorage, RollingStorage } from "@tierline/core";
import { collect, deferred } from "@tierline/core/internal";
import { expect, test } from "vitest";
import { bytes, chunkNames, contentOf, intercept, quiet } from "./support.js";

async function tableOf(chunks) {
  return (await MetadataTable.open(chunks, { prefix: "segments/table/", readOnly: true })).entries;
}

/** The values of the chunks' rows (`c`) or of the extents' (`e`). */
async function rowsOf(chunks, kind) {
  const isOfKind = (key) => (kind === "e" ? key.includes("\0e") : key.startsWith(`${kind}/`));
  return [...(await tableOf(chunks))].filter(([key]) => isOfKind(key)).map(([, value]) => value);
}

test("rolls at the policy's length", async () => {
  const chunks = new MemoryChunkStorage();
  const storage = await RollingStorage.open(chunks);
  await storage.write(await storage.create("a", { maxLength: 3 }), 0, bytes("0123456789"));
  expect((await rowsOf(chunks, "c")).map((row) => JSON.parse(row).length).sort((a, b) => b - a)).toEqual([
    3, 3, 3, 1,
  ]);
  expect(await contentOf(storage, "a")).toBe("0123456789");
  await expect(storage.create("b", { maxLength: 0 })).rejects.toMatchObject({ code: "INVALID_ARGUMENT" });
});

test("packs quiet segments into one chunk, and merges their extents with a read per chunk", async () => {
  const chunks = intercept(new MemoryChunkStorage());
  const storage = await RollingStorage.open(chunks);
  const names = Array.from({ length: 200 }, (_, index) => `s${index + 100}`);
  await storage.apply(names.map((name) => ({ type: "create", name })));
  for (let round = 0; round < 20; round++) {
    await storage.apply(
      names.map((name) => ({ type: "write", name, offset: round * 4, data: [bytes(name)] })),
    );
  }
  expect(await chunkNames(chunks)).toHaveLength(20);
  await storage.collectGarbage({ graceMs: 0 });
  expect(chunks.reads.filter((name) => name.includes("/data/"))).toHaveLength(20);
  expect(await chunkNames(chunks)).toHaveLength(1);
  expect(await rowsOf(chunks, "e")).toHaveLength(200);
  for (const name of names) expect(await contentOf(storage, name)).toBe(name.repeat(20));
});

test("rewrites a mostly dead chunk once for all the forks that share it", async () => {
  const chunks = new MemoryChunkStorage();
  const storage = await RollingStorage.open(chunks);
  const handle = await storage.create("a");
  await storage.write(handle, 0, bytes(`${"-".repeat(90)}0123456789`));
  await storage.truncate(handle, 90);
  await storage.apply(
    [100, 95, 100, 100, 100].map((offset, index) => ({
      type: "fork",
      name: `f${index}`,
      source: "a",
      offset,
    })),
  );
  await storage.collectGarbage({ graceMs: 0 });
  expect((await rowsOf(chunks, "c")).map((row) => JSON.parse(row).length)).toEqual([10]);
  await storage.delete(handle);
  await storage.collectGarbage({ graceMs: 0 });
  expect([await contentOf(storage, "f0"), await contentOf(storage, "f1")]).toEqual(["0123456789", "01234"]);
});

test("repacking keeps what happens to a segment while it copies", async () => {
  const chunks = intercept(new MemoryChunkStorage());
  const storage = await RollingStorage.open(chunks);
  const handle = await storage.create("a");
  const text = "abcdefghijklmnopqrst";
  for (let offset = 0; offset < text.length; offset++)
    await storage.write(handle, offset, bytes(text[offset]));
  chunks.onCreate = async (_, proceed) => {
    chunks.onCreate = undefined;
    await storage.truncate(handle, 3);
    await storage.apply([{ type: "fork", name: "b", source: "a", offset: 9 }]);
    await storage.write(handle, 20, bytes("!"));
    await proceed();
  };
  await storage.collectGarbage({ graceMs: 0 });
  expect([await contentOf(storage, "a"), await contentOf(storage, "b")]).toEqual([
    `${text.slice(3)}!`,
    "defghi",
  ]);
  expect(await chunkNames(chunks)).toHaveLength(2);
});

test("keeps an unused chunk for the grace period, across owners, and then collects it by itself", async () => {
  const chunks = new MemoryChunkStorage();
  const storage = await RollingStorage.open(chunks);
  const handle = await storage.create("a");
  await storage.write(handle, 0, bytes("abc"));
  await storage.delete(handle);
  expect(await storage.collectGarbage()).toEqual({ deletedChunks: 0, deletedBytes: 0, waitingChunks: 1 });
  await storage.close();
  const next = await RollingStorage.open(chunks, { gcGraceMs: 1, maintenanceIntervalMs: 1 });
  await expect.poll(() => chunkNames(chunks), { timeout: 30_000 }).toEqual([]);
  await next.close();
});

test("a reader survives repacking and snapshots under it, and does not fence the owner", async () => {
  const chunks = new MemoryChunkStorage();
  const owner = await RollingStorage.open(chunks);
  const handle = await owner.create("a");
  await owner.write(handle, 0, bytes("x"));
  const reader = await RollingStorage.open(chunks, { readOnly: true });
  for (let offset = 1; offset < 200; offset++) await owner.write(handle, offset, bytes("x"));
  await owner.collectGarbage({ graceMs: 0 });
  await owner.close();
  expect(await contentOf(reader, "a")).toBe("x");
  expect(await contentOf(reader, "a")).toBe("x".repeat(200));
  await expect(reader.create("b")).rejects.toMatchObject({ code: "READ_ONLY" });
});

test("a thousand short runs leave few chunks", async () => {
  const chunks = new MemoryChunkStorage();
  for (let run = 0; run < 1000; run++) {
    const table = await MetadataTable.open(chunks, { prefix: "t/" });
    await table.commit(() => [["runs", String(Number(table.entries.get("runs") ?? 0) + 1)]]);
    await table.close();
  }
  expect((await chunkNames(chunks, "t/")).length).toBeLessThanOrEqual(25);
  expect((await MetadataTable.open(chunks, { prefix: "t/" })).entries.get("runs")).toBe("1000");
});

test("refuses to open past a missing commit, and without its metadata", async () => {
  const chunks = new MemoryChunkStorage();
  const storage = await RollingStorage.open(chunks);
  const handle = await storage.create("a");
  for (let offset = 0; offset < 5; offset++) await storage.write(handle, offset, bytes("x"));
  const victim = (await chunkNames(chunks, "/log/"))[4];
  const saved = await chunks.read(victim);
  await chunks.delete(victim);
  await expect(RollingStorage.open(chunks)).rejects.toMatchObject({
    code: "DATA_DAMAGED",
    details: { chunk: victim },
  });
  await chunks.create(victim, saved);
  expect(await contentOf(await RollingStorage.open(chunks), "a")).toBe("xxxxx");

  for (const name of await chunkNames(chunks, "/table/")) await chunks.delete(name);
  await expect(RollingStorage.open(chunks)).rejects.toMatchObject({ code: "METADATA_MISSING" });
  expect(await chunkNames(chunks)).toHaveLength(5);
});

test("compresses per block, so that a ranged read stays small, and stores noise as it is", async () => {
  const chunks = new MemoryChunkStorage();
  const storage = await RollingStorage.open(chunks, { compression: "deflate" });
  const noise = randomBytes(300_000);
  const mixed = Buffer.concat([Buffer.alloc(300_000, "abc"), noise]);
  await storage.write(await storage.create("noise"), 0, noise);
  await storage.write(await storage.create("mixed"), 0, mixed);
  const sizes = (await collect(chunks.list("segments/data/"))).map(({ size }) => size);
  expect(sizes.map((size) => size > noise.length && size < noise.length + 3000)).toEqual([true, true]);
  const lengths: number[] = [];
  const read = chunks.read.bind(chunks);
  chunks.read = (name, options) => read(name, options).then((data) => (lengths.push(data.length), data));
  expect(
    mixed
      .subarray(400_000, 400_010)
      .equals(await storage.read({ name: "mixed", readOnly: true }, 400_000, 10)),
  ).toBe(true);
  expect(Math.max(...lengths)).toBeLessThan(66_000);
});

test("no-op mode warns, stores no data, and is fixed when the segments are made", async () => {
  const chunks = new MemoryChunkStorage();
  const warnings: string[] = [];
  const logger = { ...quiet.context.logger, warn: (_, message) => void warnings.push(message) };
  const noOp = await NoOpStorage.open(chunks, { context: { logger }, writeLatencyMs: 1 });
  await noOp.write(await noOp.create("a"), 0, bytes("abc"));
  expect([warnings.length, await chunkNames(chunks)]).toEqual([1, []]);
  await expect(RollingStorage.open(chunks)).rejects.toMatchObject({ code: "NO_OP_MISMATCH" });
  const real = new MemoryChunkStorage();
  await (await RollingStorage.open(real)).close();
  await expect(NoOpStorage.open(real, quiet)).rejects.toMatchObject({ code: "NO_OP_MISMATCH" });
});

test("AsyncStorage orders a segment's calls, and one that times out in the queue never runs", async () => {
  const chunks = intercept(new MemoryChunkStorage());
  const inner = await RollingStorage.open(chunks);
  const timers: (() => void)[] = [];
  const clock = { setTimer: (callback) => (timers.push(callback), () => {}) } as never;
  const storage = new AsyncStorage(inner, { clock });
  const handle = { name: "a", readOnly: false };
  const [, , , first] = await Promise.all([
    storage.create("a"),
    storage.create("b"),
    storage.write(handle, 0, bytes("ab")),
    storage.read(handle, 0, 2),
  ]);
  expect(Buffer.from(first).toString()).toBe("ab");

  const hang = deferred();
  chunks.onCreate = (_, proceed) => hang.promise.then(proceed);
  timers.length = 0;
  const calls = Promise.allSettled([
    storage.write(handle, 2, bytes("c")),
    storage.write(handle, 3, bytes("d")),
  ]);
  expect((await storage.info("b")).length).toBe(0);
  for (const fire of timers) fire();
  expect(await calls).toMatchObject([{ reason: { code: "TIMEOUT" } }, { reason: { code: "TIMEOUT" } }]);
  hang.resolve();
  expect(await contentOf(storage, "a")).toBe("abc");
});

test("calls that are ready together share a commit, and a refused one spoils no other", async () => {
  const chunks = intercept(new MemoryChunkStorage());
  const storage = await RollingStorage.open(chunks);
  await storage.create("a");
  const slowest = deferred();
  chunks.onCreate = (name, proceed, data) =>
    name.includes("/data/") && Buffer.from(data).includes("first")
      ? slowest.promise.then(proceed)
      : proceed();
  const write = (offset, text) => ({ type: "write", name: "a", offset, data: [bytes(text)] });
  const before = (await chunkNames(chunks, "/log/")).length;
  const results = Promise.allSettled([
    storage.apply([write(0, "first")]),
    storage.apply([write(5, "-2")]),
    storage.apply([write(7, "-no"), write(99, "-no")]),
    storage.apply([write(7, "-3")]),
    storage.apply([write(9, "-4")]),
  ]);
  await expect.poll(() => chunkNames(chunks)).toHaveLength(4);
  slowest.resolve();
  expect((await results).map((result) => result.reason?.code)).toEqual([
    undefined,
    undefined,
    "BAD_OFFSET",
    undefined,
    undefined,
  ]);
  expect(await contentOf(storage, "a")).toBe("first-2-3-4");
  expect(await chunkNames(chunks, "/log/")).toHaveLength(before + 2);
  expect(await chunkNames(chunks)).toHaveLength(4);
});

test("no more chunks are written at once than `concurrency`, however many calls there are", async () => {
  const chunks = intercept(new MemoryChunkStorage());
  const storage = await RollingStorage.open(chunks, { concurrency: 2, policy: { maxLength: 4 } });
  const handles = await Promise.all(["a", "b", "c"].map((name) => storage.create(name)));
  let [running, most] = [0, 0];
  chunks.onCreate = async (name, proceed) => {
    if (!name.includes("/data/")) return proceed();
    most = Math.max(most, ++running);
    await new Promise(setImmediate).then(proceed);
    running--;
  };
  await Promise.all(handles.map((handle) => storage.write(handle, 0, bytes("0123456789"))));
  expect(most).toBe(2);
});

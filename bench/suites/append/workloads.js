import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { closeSync, constants, openSync, readFileSync, writeFileSync, writeSync } from "node:fs";
import { join } from "node:path";
import { monitorEventLoopDelay } from "node:perf_hooks";
import { FilesystemChunkStorage, MemoryChunkStorage, openStore } from "@tierline/core";
import { median, percentile, seconds } from "../../harness.js";
import * as stores from "./stores.js";

const MIB = 2 ** 20;

/** Counts records and bytes, and sums one byte of each. */
function tally() {
  const total = { records: 0, bytes: 0, sum: 0 };
  const add = (value) => {
    total.records++;
    total.bytes += value.length;
    total.sum += value[value.length - 1];
  };
  return { total, add };
}

async function readBack(contender, directory, options) {
  const store = await stores[contender](directory, options);
  const read = tally();
  const elapsed = await seconds(() => store.read(read.add));
  await store.close();
  return { actual: read.total, elapsed };
}

/** Keeps `inFlight` calls going for a fixed time, after a warm-up that is not counted. */
export async function appends({ directory, quick, contender, size, inFlight, batch, streams }) {
  const store = await stores[contender](directory, { streams });
  const values = Array.from({ length: batch ?? 16 }, () => randomBytes(size));
  const written = tally();
  const drive = async (durationMs) => {
    const before = written.total.records;
    let isRunning = true;
    setTimeout(() => (isRunning = false), durationMs);
    const lane = async () => {
      while (isRunning) {
        const value = values[written.total.records % 16];
        if (batch) values.forEach(written.add);
        else written.add(value);
        await (batch ? store.appendBatch(values) : store.append(value));
      }
    };
    const elapsed = await seconds(() => Promise.all(Array.from({ length: inFlight }, lane)));
    return (written.total.records - before) / elapsed;
  };
  await drive(400);
  const [warmUp, cpuBefore] = [written.total.records, process.cpuUsage()];
  const perSecond = await drive(quick ? 1200 : 2500);
  const { user, system } = process.cpuUsage(cpuBefore);
  await store.close();
  const { actual } = await readBack(contender, directory, { streams });
  const cpuMicros = (user + system) / (written.total.records - warmUp);
  return { perSecond, cpuMicros, check: { expected: written.total, actual } };
}

/** The disk's own limit: all that is in flight in one synced write, over a file that was filled before. */
export function bareWrites({ directory, size, inFlight, batch = 1 }) {
  const path = join(directory, "bare");
  const bytes = randomBytes(size * inFlight * batch);
  const places = Math.floor((32 * MIB) / bytes.length);
  writeFileSync(path, Buffer.alloc(32 * MIB), { flush: true });
  const file = openSync(path, constants.O_WRONLY | constants.O_DSYNC);
  const startedAt = performance.now();
  let writes = 0;
  while (performance.now() - startedAt < 1000)
    writeSync(file, bytes, 0, bytes.length, (writes++ % places) * bytes.length);
  const perSecond = (writes * inFlight * batch * 1000) / (performance.now() - startedAt);
  closeSync(file);
  const actual = readFileSync(path).subarray(0, bytes.length).equals(bytes);
  return { perSecond, check: { expected: true, actual } };
}

/** After reopening, so that ours comes from tier 2. Every contender's files are in the page cache. */
export async function replay({ directory, quick, contender }) {
  const store = await stores[contender](directory);
  const values = Array.from({ length: 10_000 }, () => randomBytes(100));
  const written = tally();
  for (let round = 0; round < (quick ? 50 : 100); round++) {
    values.forEach(written.add);
    await store.appendBatch(values);
  }
  await store.close();
  const { actual, elapsed } = await readBack(contender, directory);
  return { perSecond: actual.records / elapsed, check: { expected: written.total, actual } };
}

/** Needs GNU dd. */
function dropFromPageCache(directory) {
  const dd = ["dd", "if={}", "iflag=nocache", "count=0", "status=none"];
  execFileSync("find", [directory, "-type", "f", "-exec", ...dd, ";"]);
}

/** Read from the disk at every size, since only the smaller ones would fit in the page cache. */
export async function oneLongStream({ directory, gibibytes }) {
  const store = await stores.tierline(directory);
  const values = Array.from({ length: 16 }, () => randomBytes(MIB / 16));
  const written = tally();
  const lane = async () => {
    while (written.total.bytes < gibibytes * 1024 * MIB) {
      values.forEach(written.add);
      await store.appendBatch(values);
    }
  };
  const writeSeconds = await seconds(async () => {
    await Promise.all(Array.from({ length: 16 }, lane));
    await store.close();
  });
  let reopened;
  const reopenSeconds = await seconds(async () => (reopened = await stores.tierline(directory)));
  await reopened.close();
  dropFromPageCache(directory);
  const { actual, elapsed } = await readBack("tierline", directory);
  // What the disk alone takes, which need not grow evenly either.
  dropFromPageCache(directory);
  const cat = [directory, "-type", "f", "-exec", "cat", "{}", "+"];
  const catSeconds = await seconds(() => execFileSync("find", cat, { stdio: "ignore" }));
  const check = { expected: written.total, actual };
  return { writeSeconds, reopenSeconds, readSeconds: elapsed, catSeconds, check };
}

/** Counts every `create` from the first stream's creation to the end of the flush. */
export async function quietStreams({ directory, streams }) {
  const chunks = new FilesystemChunkStorage({ root: `${directory}/storage` });
  const create = chunks.create.bind(chunks);
  let creates = 0;
  chunks.create = (...parameters) => (creates++, create(...parameters));
  const binding = {
    name: "counted",
    apiVersion: 1,
    createFactory: () => ({ createChunkStorage: () => chunks }),
  };
  const options = { dataDir: directory, storageImplementation: "counted", bindings: [binding] };
  const names = Array.from({ length: streams }, (_, index) => `stream-${index}`);

  let store = await openStore(options);
  const before = creates;
  const writeSeconds = await seconds(async () => {
    for (let start = 0; start < streams; start += 5000) {
      await Promise.all(
        names.slice(start, start + 5000).map(async (name) => (await store.createStream(name)).append(name)),
      );
    }
    await store.flush();
  });
  const figures = { creates: creates - before, writeSeconds };
  await store.close();
  figures.reopenSeconds = await seconds(async () => (store = await openStore(options)));
  const sample = names.filter((_, index) => index % 97 === 0);
  const actual = [];
  for (const name of sample)
    for await (const { value } of (await store.openStream(name)).read()) actual.push(String(value));
  const { streams: found } = await store.status();
  await store.close();
  return { ...figures, check: { expected: [streams, sample], actual: [found, actual] } };
}

/** A steady 20,000 appends a second over 100 streams, flushed often enough that repacking has work. */
export async function latencyUnderTiering({ directory, quick, contender }) {
  const options = { flushIntervalMs: 100, maintenanceIntervalMs: 500, gcGraceMs: 500 };
  const store = await stores[contender](directory, { streams: 100, options });
  const value = randomBytes(100);
  const latencies = [];
  const loopDelay = monitorEventLoopDelay({ resolution: 1 });
  const startedAt = performance.now();
  const durationMs = quick ? 3000 : 10_000;
  let sent = 0;
  loopDelay.enable();
  while (performance.now() - startedAt < durationMs) {
    for (; sent < (performance.now() - startedAt) * 20; sent++) {
      // Counted from when it was due, so that a stall is charged to every append that it delays.
      const dueAt = startedAt + sent / 20;
      void store.append(value).then(() => latencies.push(performance.now() - dueAt));
    }
    await new Promise((resolve) => setTimeout(resolve, 1));
  }
  loopDelay.disable();
  await store.close();
  const { actual } = await readBack(contender, directory, { streams: 100 });
  return {
    p50Ms: percentile(latencies, 0.5),
    p99Ms: percentile(latencies, 0.99),
    loopDelayP99Ms: loopDelay.percentile(99) / 1e6,
    loopDelayMaxMs: loopDelay.max / 1e6,
    check: { expected: sent, actual: actual.records },
  };
}

/** On the memory binding, shared across the reopening: what is measured is the metadata, not the disk's syncs. */
export async function manyFlushes({ directory, flushes }) {
  const chunks = new MemoryChunkStorage();
  const binding = {
    name: "kept",
    apiVersion: 1,
    createFactory: () => ({ createChunkStorage: () => chunks }),
  };
  const options = {
    dataDir: directory,
    storageImplementation: "kept",
    bindings: [binding],
    maintenanceIntervalMs: 200,
    gcGraceMs: 200,
  };
  let store = await openStore(options);
  const stream = await store.createStream("s");
  const writeSeconds = await seconds(async () => {
    for (let count = 0; count < flushes; count++)
      await Promise.all([stream.append(String(count)), store.flush()]);
  });
  // One reopening takes a few milliseconds, which a single garbage collection can double.
  const reopenings = [];
  while (reopenings.length < 5) {
    await store.close();
    reopenings.push(await seconds(async () => (store = await openStore(options))));
  }
  const reopenSeconds = median(reopenings);
  let inOrder = 0;
  for await (const { value } of (await store.openStream("s")).read())
    if (String(value) === String(inOrder)) inOrder++;
  await store.close();
  return { writeSeconds, reopenSeconds, check: { expected: flushes, actual: inOrder } };
}

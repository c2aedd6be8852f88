// Our server beside Pravega, each with a synced log and tier 2 on one disk, and each driven by its own client.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { connect } from "@tierline/client";
import { run } from "../../test/support/cache.js";
import { installPravega, startPravega } from "../../test/support/pravega.js";
import { isolated, seconds } from "../harness.js";
import { servers } from "./http/servers.js";

/** Events take turns among this many values, whose last byte is their number. */
const VALUES = 16;
const SMALL = { size: 100, inFlight: 4096 };
const LARGE = { size: 2 ** 20, inFlight: 16 };
/** All are written, and then all are read. The last is larger than either cache, so the reads reach tier 2. */
const LOADS = [
  { name: "small-warm-up", ...SMALL, count: 1_000_000 },
  { name: "large-warm-up", ...LARGE, count: 128 },
  { name: "small", ...SMALL, count: 1_000_000 },
  { name: "large", ...LARGE, count: 384 },
];

/** @param {import("../harness.js").Bench} bench */
export default async function (bench) {
  const contender = (system) => isolated(import.meta.url, "writeAndCatchUp", { system });
  const { tierline, pravega } = await bench.compare(
    "One stream, 100 B with 4,096 in flight and 1 MiB with 16, synced: events a second",
    { tierline: contender("tierline"), pravega: contender("pravega") },
    { rounds: 1 },
  );
  for (const figure of ["small writes", "large writes", "small catch-up reads", "large catch-up reads"])
    bench.target(`${figure}: ours / Pravega's`, tierline[figure] / pravega[figure], { atLeast: 1 });
}

export async function writeAndCatchUp({ directory, quick, system }) {
  const loads = LOADS.map((load) => ({ ...load, count: quick ? load.count / 4 : load.count }));
  const results = await (system === "pravega" ? onPravega(loads) : onTierline(loads, directory));
  const figures = {};
  for (const [index, { name, count }] of loads.entries()) {
    if (name.endsWith("warm-up")) continue;
    figures[`${name} writes`] = count / results[index].writeSeconds;
    figures[`${name} catch-up reads`] = count / results[index].readSeconds;
  }
  const expected = loads.map(({ count, size }) => ({
    count,
    bytes: count * size,
    sum: (count * (VALUES - 1)) / 2,
  }));
  return { ...figures, check: { expected, actual: results.map(({ read }) => read) } };
}

async function onTierline(loads, directory) {
  const server = await servers.tierline(directory);
  const store = await connect(server.url);
  try {
    const results = [];
    for (const load of loads)
      results.push({ writeSeconds: await write(await store.createStream(load.name), load) });
    for (const [index, { name }] of loads.entries()) {
      const read = { count: 0, bytes: 0, sum: 0 };
      const readSeconds = await seconds(async () => {
        for await (const batch of (await store.openStream(name)).readBatches()) {
          for (const { value } of batch) {
            read.count++;
            read.bytes += value.length;
            read.sum += value[value.length - 1];
          }
        }
      });
      Object.assign(results[index], { readSeconds, read });
    }
    return results;
  } finally {
    await store.close();
    await server.stop();
  }
}

function write(stream, { size, count, inFlight }) {
  const values = Array.from({ length: VALUES }, (_, index) => randomBytes(size).fill(index, size - 1));
  let sent = 0;
  const lane = async () => {
    while (sent < count) await stream.append(values[sent++ % VALUES]);
  };
  return seconds(() => Promise.all(Array.from({ length: inFlight }, lane)));
}

async function onPravega(loads) {
  const server = await startPravega();
  try {
    const output = await run("java", [
      "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
      "-cp",
      await installPravega(),
      fileURLToPath(new URL("pravega/Events.java", import.meta.url)),
      server.controller,
      ...loads.map(({ name, size, count, inFlight }) => [name, size, count, inFlight].join(":")),
    ]);
    // It would use memory without complaint if it did not know one of its settings.
    for (const tier of ["journal", "tier2"]) {
      const kibibytes = Number.parseInt(await run("du", ["-sk", join(server.directory, tier)]), 10);
      assert.ok(kibibytes > 32 * 1024, `Pravega has only ${kibibytes} KiB in its ${tier}.`);
    }
    return output
      .trim()
      .split("\n")
      .map((line) => {
        const [writeSeconds, readSeconds, count, bytes, sum] = line.split(" ").map(Number);
        return { writeSeconds, readSeconds, read: { count, bytes, sum } };
      });
  } finally {
    await server.stop();
  }
}

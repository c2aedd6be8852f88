import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { openStore } from "@tierline/core";
import { silentLogger } from "@tierline/core/internal";
import { expect } from "vitest";
import { startProcess, temporaryDirectory } from "../support/index.js";
import { readTexts } from "../support/store-suite.js";

const writer = fileURLToPath(new URL("writer.js", import.meta.url));
/** Small, so that kills also fall in tiering, compaction, collection and the recycling of log files. */
const busy = {
  flushIntervalMs: 15,
  maintenanceIntervalMs: 30,
  gcGraceMs: 0,
  logBudgetBytes: "256KiB",
  commitIntervalMs: 1,
};

/** Resolves to what was acknowledged. */
export async function killWriter(options, run, moment) {
  const process = startProcess(globalThis.process.execPath, [writer, JSON.stringify(options), String(run)]);
  await moment(process);
  const { stdout, signal, stderr } = await process.stop("SIGKILL");
  expect(signal, stderr).toBe("SIGKILL");
  return stdout
    .split("\n")
    .slice(0, -1)
    .map((line) => line.split(" "));
}

export const whileWriting = async (process) => {
  await process.waitFor(/^b 2 |^b \d\d/m);
  await sleep(Math.random() * 150);
};

export async function contents(options) {
  const store = await openStore({ logger: silentLogger, ...options });
  const [a, b] = await Promise.all(["a", "b"].map(async (name) => readTexts(await store.createStream(name))));
  await store.close();
  return { a, b };
}

export async function survivesKills(durability, kills) {
  const options = { ...busy, durability, dataDir: temporaryDirectory() };
  const acknowledged: string[][] = [];
  let startUpMs = 0;
  for (let run = 0; run < kills; run++) {
    const started = performance.now();
    const afterOpening = async (process) => {
      await process.waitFor(/open/);
      startUpMs = performance.now() - started;
      await whileWriting(process);
    };
    // Recovery comes last in starting up.
    const duringRecovery = () => sleep(startUpMs * (0.75 + Math.random() / 4));
    acknowledged.push(...(await killWriter(options, run, run % 4 === 3 ? duringRecovery : afterOpening)));
  }

  const streams = await contents(options);
  expect(acknowledged.length).toBeGreaterThan(kills);
  expect(acknowledged.filter(([name, number, label]) => streams[name][number] !== label)).toEqual([]);
  const nextCount = new Map();
  for (const records of Object.values(streams)) {
    for (let index = 0; index < records.length; index += 2) {
      const [run, lane, count] = records[index].split("-");
      const expected = nextCount.get(`${run}-${lane}`) ?? 0;
      if (
        Number(count) !== expected ||
        records[index + 1] !== records[index].padEnd((expected % 7) * 400, ".")
      ) {
        expect.fail(`Record ${index}, ${records[index]}, is out of order or its batch is not whole`);
      }
      nextCount.set(`${run}-${lane}`, expected + 1);
    }
  }
}

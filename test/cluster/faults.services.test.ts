import { readdir } from "node:fs/promises";
import { expect, onTestFinished, test } from "vitest";
import { startAzurite, startHdfs, startMinio } from "../support/index.js";
import { runFaults } from "./faults.js";
import { startNodes, untilBalanced } from "./nodes.js";

const TIMEOUT_MS = 600_000;

test.each([
  ["MinIO", startMinio, 2000],
  ["Azurite", startAzurite, 3000],
  ["HDFS", startHdfs, 5000],
])(
  "three nodes on %s lose and repeat nothing when one is killed, paused or cut off",
  async (_, start, leaseMs) => {
    const { records, tailsChecked } = await runFaults(await start(), { faults: 3, leaseMs });
    expect(Math.min(records, tailsChecked)).toBeGreaterThan(0);
  },
  TIMEOUT_MS,
);

test(
  "SIGTERM hands the shards over without waiting for the lease, and a node leaves no files",
  async () => {
    const [staying, leaving] = await startNodes(await startMinio(), 2, [
      "--shards",
      "4",
      "--lease-ms",
      "20s",
    ]);
    for (const node of [staying, leaving]) onTestFinished(() => node.stop());
    await untilBalanced([staying, leaving], 4);
    const { code, stderr } = await leaving.process.stop("SIGTERM");
    expect([code, stderr.match(/Released a shard/g).length >= 2]).toEqual([0, true]);
    // A request waits for a quarter of this lease at most.
    for (const name of "abcdefgh") {
      expect((await fetch(`${staying.url}/v1/stream/${name}`, { method: "PUT" })).status).toBe(201);
    }
    expect(await readdir(leaving.directory)).toEqual(["node.json"]);
  },
  TIMEOUT_MS,
);

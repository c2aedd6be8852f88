// node test/cluster/steady.js [--minutes 60] [--pause-ms 3000]
// Three nodes with the default settings take a steady load on MinIO, and nothing is done to them. It fails if a shard
// changes hands or is opened again, if an append fails, or if an acknowledged record is not there once and in order.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";
import { startMinio } from "../support/index.js";
import { DEFAULT_SHARDS, startNodes, untilBalanced } from "./nodes.js";
import { checkRecords, createRun, startWriters, withClient } from "./writers.js";

const LARGE_EVERY = 2;
const REQUEST_TIMEOUT_MS = 30_000;

const { values } = parseArgs({
  options: { minutes: { type: "string", default: "60" }, "pause-ms": { type: "string", default: "3000" } },
});
const [minutes, pauseMs] = [Number(values.minutes), Number(values["pause-ms"])];
if (!(minutes > 0 && pauseMs >= 0)) throw new Error("--minutes must be above 0, and --pause-ms at least 0.");

const server = await startMinio();
try {
  const nodes = await startNodes(server, 3, [], { direct: true });
  const run = createRun(nodes, { pauseMs, timeoutMs: REQUEST_TIMEOUT_MS });
  await holdSteady(run).finally(() => {
    run.isAbandoned = run.isDone = true;
    return Promise.all(nodes.map((node) => node.stop()));
  });
} finally {
  await server.stop();
}

async function holdSteady(run) {
  const { nodes } = run;
  await untilBalanced(nodes, DEFAULT_SHARDS);
  const { writers, working } = await startWriters(run, DEFAULT_SHARDS, LARGE_EVERY);
  const logs = () => nodes.map(({ process }) => process.output().stderr);
  const before = logs();
  const news = () => logs().map((log, index) => log.slice(before[index].length));
  const takeovers = () => news().join("").split("Took a shard").length - 1;
  try {
    for (let done = 0; done < minutes; ) {
      const step = Math.min(1, minutes - done);
      await Promise.race([working, sleep(step * 60_000, undefined, { ref: false })]);
      done += step;
      const records = writers.reduce((sum, { acknowledged }) => sum + acknowledged, 0);
      console.log(
        `${done} min: ${records} records, ${takeovers()} takeovers, ${run.failedRequests} failed appends, slowest append ${Math.round(run.slowestAppendMs)} ms.`,
      );
    }
    run.isDone = true;
    await working;
    const records = await withClient(run, nodes[0].url, (store) => checkRecords(store, writers));
    console.log(
      `All ${records} acknowledged records are there once and in order, and none of ${run.tailsChecked} tails was stale.`,
    );
    assert.deepEqual(
      { takeovers: takeovers(), failedAppends: run.failedRequests },
      { takeovers: 0, failedAppends: 0 },
    );
    console.log("Passed.");
  } finally {
    for (const [index, log] of news().entries()) if (log) console.error(`Node ${index} logged:\n${log}`);
  }
}

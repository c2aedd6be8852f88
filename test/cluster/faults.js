import { randomInt } from "node:crypto";
import { startNodes, until, untilBalanced } from "./nodes.js";
import { checkRemoval, listLogChunks, REMOVAL_SETTINGS, startRemovers } from "./removal.js";
import { checkRecords, createRun, startWriters, withClient } from "./writers.js";

const NODES = 3;
const SHARDS = 6;
/** Each large record leaves a log object, which the checks at the end read several times. */
const LARGE_EVERY = 25;

/** Each starts a fault, and resolves to what ends it. */
const FAULTS = {
  async "SIGKILL, directory deleted"(node) {
    await node.kill();
    return () => node.start();
  },
  async "paused past its lease"({ process: { child } }) {
    child.kill("SIGSTOP");
    return () => child.kill("SIGCONT");
  },
  async "cut off from storage"({ proxy }) {
    await proxy.cutOff();
    return () => proxy.restore();
  },
};

/**
 * Three nodes take numbered records while one at a time suffers a fault, which lasts until the others have taken its
 * shards and written to them. With `removes`, the large records stay in the log's objects, and other streams are
 * truncated, compacted, erased and purged. Throws if a record is lost, repeated or out of order, if an erased one is
 * left, or if any node reports a stale tail.
 */
export async function runFaults(server, { faults, leaseMs, removes = false, log = () => {} }) {
  const flags = ["--shards", String(SHARDS), "--lease-ms", String(leaseMs)];
  const nodes = await startNodes(server, NODES, flags, { settings: removes ? REMOVAL_SETTINGS : {} });
  const [{ url, storeOptions }] = nodes;
  // Slower storage is given a longer lease, and with it a gentler load and more patient writers.
  const run = createRun(nodes, { pauseMs: 200 * (leaseMs / 2000) ** 2, timeoutMs: 2 * leaseMs });
  const logChunks = new Set();
  try {
    await untilBalanced(nodes, SHARDS);
    const { producers, writers, working: writing } = await startWriters(run, SHARDS, LARGE_EVERY);
    const { removers, working: removing } = startRemovers(run, removes ? nodes : [], SHARDS);
    const working = Promise.all([writing, removing]);
    const progress = (awaited, appends = 2) => {
      // One more could have been acknowledged before the fault.
      const goals = awaited.map(({ acknowledged }) => acknowledged + appends);
      const reached = () => awaited.every(({ acknowledged }, index) => acknowledged >= goals[index]);
      return Promise.race([working, until("every stream to take writes", reached)]);
    };
    const recovery = () => Promise.all([progress(writers), progress(removers, 1)]);

    await recovery();
    for (let count = 0; count < faults; count++) {
      for (const name of removes ? await listLogChunks(storeOptions) : []) logChunks.add(name);
      const [kind, inflict] = Object.entries(FAULTS)[count % Object.keys(FAULTS).length];
      const victim = randomInt(NODES);
      const shards = await nodes[victim].shards();
      const startedAt = performance.now();
      const end = await inflict(nodes[victim]);
      await progress(producers);
      const seconds = ((performance.now() - startedAt) / 1000).toFixed(1);
      await end();
      await untilBalanced(nodes, SHARDS);
      await recovery();
      log(
        `${count + 1}. Node ${victim} with shards ${shards.join(", ")}: ${kind}. Writes resumed in ${seconds} s.`,
      );
      for (const { proxy } of nodes) proxy.requests.length = 0;
    }
    run.isDone = true;
    await working;
    const removal =
      removes &&
      (await withClient(run, url, (store) => checkRemoval(store, storeOptions, removers, logChunks)));
    const records = await withClient(run, url, (store) => checkRecords(store, writers));
    return { faults, records, tailsChecked: run.tailsChecked, ...removal };
  } catch (error) {
    for (const node of nodes) console.error(`${node.url}:\n${node.process.output().stderr.slice(-3000)}`);
    throw error;
  } finally {
    run.isAbandoned = run.isDone = true;
    await Promise.all(nodes.map((node) => node.stop()));
  }
}
